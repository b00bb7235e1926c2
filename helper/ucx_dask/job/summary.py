"""Words the job's last line, which says what route its data took."""

from collections import Counter
from typing import Any, Dict, Iterable

from dask.utils import format_bytes

MOST_CAUSES = 3
NEVER_USED = (
    "The script never used the job's cluster. In it, write Client() with no argument, and make "
    "no LocalCluster."
)


def last_line(counts: Iterable[Dict[str, Any]]) -> str:
    """Sums up `counts`: the totals of the scheduler, and of each worker that ended in order."""
    sent: Counter[str] = Counter()
    causes: Counter[str] = Counter()
    for each in counts:
        sent.update(each["sent"])
        for fallback in each["fallbacks"]:
            causes[fallback["text"]] += fallback["bytes"]
    reasons = [f"{format_bytes(n)} because {text}" for text, n in causes.most_common(MOST_CAUSES)]
    if len(causes) > MOST_CAUSES:
        reasons.append("more for other causes")
    carried = "; ".join([*reasons, "and small frames"]) if reasons else "only small frames"
    ucx, tls = format_bytes(sent["ucx"]), format_bytes(sent["tls"])
    return f"The cluster sent {ucx} through UCX, and {tls} through TLS. TLS carried {carried}."
