"""What the benchmark measured. The fields of Bench are the keys of --json's `bench`."""

from dataclasses import dataclass, field
from typing import Dict, List, Optional, Sequence

# The names of two rows: the one with no tuning, and the one with no Python.
DEFAULT_ROW, LIMIT = "default", "ucx_perftest"
FEWEST_ROUNDS = 3


@dataclass
class Cell:
    bytes: int
    seconds: float
    bytes_per_second: float
    share_of_limit: Optional[float]
    spread: Optional[float]
    samples: List[float]


@dataclass
class Row:
    name: str
    settings: Dict[str, str]
    transports: Optional[List[str]]
    sizes: List[Cell]
    # For each of many messages at once. The limit has neither of these.
    many: Optional[Cell] = None
    # Of a core, while a receive waits.
    waiting_cpu: Optional[float] = None


@dataclass
class Gain:
    bytes: int
    speedup: float


@dataclass
class Advice:
    name: str
    settings: Dict[str, str]
    prices: Sequence[str]
    gains: List[Gain]


@dataclass
class Bench:
    machine: str
    rounds: int
    results: List[Row]
    # For a ping-pong.
    recommended: Optional[Advice]
    recommended_for_many: Optional[Advice]
    # How many are under way in each direction.
    many_messages: int
    memory: str
    # The one that sent, and the one that answered if that is another.
    nodes: List[str]


@dataclass
class BenchFacts:
    results: Optional[Bench] = None
    # Why it did not start.
    has_one_core: bool = False
    has_one_gpu: bool = False
    untimed_peer: Optional[str] = None
    # The user's variables that are among the tunings, and so were left out.
    left_out: List[str] = field(default_factory=list)
    # The error of each row that failed, by its name.
    failures: Dict[str, str] = field(default_factory=dict)
    data_changed: bool = False
    # What a process got of a core, on the busier node.
    core_share: float = 1.0
    plot_error: Optional[str] = None
