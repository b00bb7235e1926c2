"""A site's own UCX: truly declared, falsely declared, and not declared at all."""

import re

import pytest
import ucx_paths
from support import downloads
from support.commands import ACTIVE_ENV, CHECKOUT, HELPER, run, ucx_paths_command
from support.installs import WHEEL_ADVICE, assert_stopped_before_compiling, notes
from support.layouts import linked_copy, script
from support.probes import NEW
from support.spack_site import RDMA, external


def test_a_false_feature_alone_stops_the_install(site):
    declared = external(f"ucx@1.20+thread_multiple{RDMA}", downloads.wheel_ucx(NEW))
    assert_stopped_before_compiling(
        site.binding(site.newest, declared),
        "It lacks dc, mlx5_dv, rc, rdmacm, ud, verbs.",
        WHEEL_ADVICE,
    )


def test_a_false_hwloc_version_stops_the_install(site, wheel_external):
    site.require_old_python()
    hwloc = ucx_paths.find_hwloc(downloads.system_hwloc())
    packages = {"hwloc": external("hwloc@1.11.13", hwloc.prefix)}
    assert_stopped_before_compiling(
        site.binding("0.17.0 ~rdma", wheel_external, packages=packages),
        "the spec says: hwloc@1.11.13",
        f"on disk:       hwloc@{hwloc.version}",
    )


def test_a_prefix_with_no_ucx_is_not_replaced_by_another(site):
    empty = site.directory("empty")
    declared = external(f"ucx@{NEW}+thread_multiple", empty)
    environment = site.binding(f"{site.newest} ~rdma", declared)
    assert_stopped_before_compiling(environment, f"{empty} holds no UCX", "packages.yaml")


def test_a_prefix_that_the_wrapper_would_split_is_refused(site):
    prefix = site.directory("spaced") / "vendor ucx"
    prefix.symlink_to(downloads.wheel_ucx(NEW))
    declared = external(f"ucx@{NEW}+thread_multiple", prefix)
    environment = site.binding(f"{site.newest} ~rdma", declared)
    assert_stopped_before_compiling(environment, "Make a symbolic link with no space")


def refusal(environment):
    return " ".join(environment.spack("concretize", status=1).stderr.split())


@pytest.mark.parametrize("package", ["py-ucx-py", "py-ucxx"])
@pytest.mark.sweep_all_but("py-ucxx")
def test_a_full_ucx_that_is_declared_bare_is_refused_with_the_command_that_prints_its_entry(
    site, package
):
    if site.version < (1, 1):
        pytest.skip("up to 1.0 the solver credits an external with whatever is asked of it")
    bare = external("ucx@1.22.0", downloads.conda_ucx("1.22.0"))
    error = refusal(site.environment(package, packages={**site.only_solved(), "ucx": bare}))
    command = re.search(r"in the checkout: `(.*?)`", error)[1]
    environ = {**ACTIVE_ENV, "UCX_HOME": str(downloads.conda_ucx("1.22.0"))}
    entry = run("sh", "-c", command, cwd=CHECKOUT, env=environ).stdout
    assert "ucx@1.22.0+cma+cuda+dc+mlx5_dv+rc+rdmacm+thread_multiple" in entry


def test_declared_versions_are_compared_as_numbers(site, tmp_path):
    same = ["1.19.0", "1.19", "1.19.0-hpcx", "1.19.0.25", "git.v1.19.x=1.19"]
    others = ["master", "1.19.1", "1.1", "1.13"]
    code = f"import sys; sys.path.append({str(HELPER)!r})\n"
    code += "from spack.version import Version\nfrom ucx_recipe.externals import _same_version\n"
    code += f"for each in {same + others}:\n"
    code += "    print(each * _same_version(Version(each), '1.19.0'))\n"
    (tmp_path / "compare.py").write_text(code)
    assert site.spack("python", tmp_path / "compare.py").stdout.split() == same


@pytest.mark.parametrize(
    "package, entry, lacking",
    [
        ("py-ucxx", "+thread_multiple~verbs", "~rdma"),
        ("py-ucxx+dask", f"+thread_multiple{RDMA}~cma", "~cma"),
        ("py-ucx-py+dask", f"+thread_multiple{RDMA}~cma", "~cma"),
        ("py-ucx-py", "+thread_multiple+verbs+rdmacm+rc+ud~dc", "~rdma"),
        ("py-ucx-py", f"~thread_multiple{RDMA}", "~thread_multiple"),
    ],
)
@pytest.mark.sweep_all_but("py-ucxx")
def test_losing_a_feature_takes_the_users_word_and_the_refusal_gives_it(
    site, package, entry, lacking
):
    given = site.ucxx_externals if package != "py-ucx-py" else {}
    packages = {**site.only_solved(), **given, "ucx": external(f"ucx@{NEW}{entry}", "/opt/ucx")}
    assert f"write `{package}{lacking}`" in refusal(site.environment(package, packages=packages))
    assert "external" in site.environment(package + lacking, packages=packages).node("ucx")


@pytest.mark.sweep
def test_false_version_and_threads_stop_the_install(site):
    ucx = ucx_paths.find_ucx(downloads.source_built_ucx())
    assert_stopped_before_compiling(
        site.binding(site.newest, external(f"ucx@1.19.0+thread_multiple{RDMA}", ucx.prefix)),
        "the spec says: ucx@1.19.0+dc+mlx5_dv+rc+rdmacm+thread_multiple+ud+verbs",
        f"on disk:       ucx@{ucx.version}+",
        "~thread_multiple`",
    )


@pytest.mark.sweep
def test_what_the_user_goes_without_installs_and_is_reported(site):
    ucx = ucx_paths.find_ucx(downloads.source_built_ucx())
    declared = external(f"ucx@{ucx.version}~thread_multiple", ucx.prefix)
    environment = site.binding("0.39.2 ~rdma ~thread_multiple", declared)
    environment.install()
    assert "no thread support" in notes(environment)
    assert f"Declare it as `spec: ucx@{ucx.version}+" in notes(environment)


def test_a_buildable_external_with_no_variants_is_passed_over_from_1_1(site):
    bare = external(f"ucx@{NEW}", downloads.wheel_ucx(NEW), buildable=True)
    ucx = site.environment("py-ucx-py", packages={**site.only_solved(), "ucx": bare}).node("ucx")
    assert ("external" in ucx) == (site.version < (1, 1))


@pytest.mark.sweep
def test_spack_installs_against_what_spack_external_prints(site):
    prefix = downloads.conda_ucx("1.20.1")
    printed = site.directory("external") / "packages.yaml"
    printed.write_text(ucx_paths_command("spack-external", "--prefix", prefix).stdout)
    environment = site.binding(f"{site.newest} +cuda", {})
    environment.spack("config", "add", "--file", printed)
    assert environment.node("py-ucx-py")["parameters"]["rdma"]
    assert environment.node("ucx")["external"]["path"] == str(prefix)
    environment.install("--test=root")
    assert notes(environment) == ""


@pytest.mark.sweep
def test_an_external_is_examined_once(site):
    wheel, directory = downloads.wheel_ucx(NEW), site.directory("counted")
    prefix = linked_copy(wheel, directory / "ucx", ["ucx_info"])
    counting = f'echo "$@" >> {directory}/calls; exec {wheel}/bin/ucx_info "$@"'
    script(prefix / "bin/ucx_info", counting)
    site.binding("0.41.0 ~rdma", external(f"ucx@{NEW}+thread_multiple", prefix)).install()
    assert (directory / "calls").read_text() == "-b\n"
