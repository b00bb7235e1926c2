"""The key that keeps other users out."""

import os
import ssl

import pytest
from support.commands import run
from ucx_dask import certificate


def test_a_hundred_processes_that_start_together_get_one_private_key(scenario, tmp_path):
    scenario("cluster.many_start_together", 100)
    directory = tmp_path / ".config/ucx-dask"
    modes = {path.name: path.stat().st_mode & 0o777 for path in [directory, *directory.iterdir()]}
    assert modes == {"ucx-dask": 0o700, "key.pem": 0o600}


def test_openssl_itself_finds_each_key_and_certificate_sound(tmp_path):
    files = [tmp_path / f"{number}.pem" for number in range(100)]
    for file in files:
        file.write_bytes(certificate.generate())
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(file)
    for file in files[:20]:
        run("openssl", "verify", "-x509_strict", "-check_ss_sig", "-CAfile", file, file)
    assert len({file.read_bytes() for file in files}) == len(files)


@pytest.mark.parametrize("broken", [{"OPENSSL_CONF": "/nowhere"}, {"PATH": "/nowhere"}], ids=str)
def test_the_key_needs_neither_openssls_command_nor_its_configuration(scenario, broken):
    scenario("cluster.the_key_admits_its_holder", *(f"{k}={v}" for k, v in broken.items()))


def test_a_key_of_the_last_release_keeps_working_even_from_the_future(scenario, tmp_path):
    """It was made by the openssl command, on a node whose clock may be ahead."""
    (tmp_path / "index").touch()
    (tmp_path / "ca.cnf").write_text(
        "[ca]\ndefault_ca=own\n[own]\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\n"
        "default_md=sha256\npolicy=any\nx509_extensions=own_ca\n[any]\ncommonName=supplied\n"
        "[own_ca]\nbasicConstraints=critical,CA:TRUE\n"
    )
    new = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=ucx-dask".split()
    made = run("openssl", "req", "-x509", *new, *"-days 36500 -keyout - -out -".split()).stdout
    run("openssl", "req", *new, "-keyout", "early.key", "-out", "request", cwd=tmp_path)
    sign = "ca -batch -notext -config ca.cnf -selfsign -keyfile early.key -in request".split()
    dates = "-startdate 22000101000000Z -enddate 22010101000000Z".split()
    early = run("openssl", *sign, *dates, cwd=tmp_path).stdout
    for content in (made, (tmp_path / "early.key").read_text() + early):
        (tmp_path / "key.pem").write_text(content)
        (tmp_path / "key.pem").chmod(0o600)
        scenario("cluster.the_key_admits_its_holder", DASK_UCX_DASK__KEY_DIR=tmp_path)
        assert (tmp_path / "key.pem").read_text() == content


def test_a_key_that_is_open_damaged_or_cannot_be_made_gets_a_clear_error(scenario):
    scenario("cluster.errors_of_bad_keys")


@pytest.mark.parametrize(
    "setting, cause",
    [
        ("open", "Other users can write to"),
        ("theirs", "theirs belongs to another user"),
        ("$SCRATCH/k", "is $SCRATCH/k, but SCRATCH is not set here"),
        ("${EMPTY}/k", "but EMPTY is not set here"),
        ("~nobody-here/k", "names no known home"),
    ],
)
def test_a_folder_that_is_not_the_users_alone_is_refused(scenario, tmp_path, setting, cause):
    for name in ("open", "theirs"):
        (tmp_path / name).mkdir(0o755)
    (tmp_path / "open").chmod(0o777)
    if setting == "theirs":
        if os.geteuid() != 0:
            pytest.skip("only root can give a folder away")
        os.chown(tmp_path / "theirs", 65534, 65534)
    environ = {"DASK_UCX_DASK__KEY_DIR": setting, "EMPTY": ""}
    assert cause in scenario("cluster.the_key_admits_its_holder", status=1, noisy=True, **environ)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["open", "theirs"]


@pytest.mark.slow
def test_ends_with_another_key_or_none_are_refused_and_told_why(scenario):
    scenario("cluster.strangers_are_refused", noisy=True)


@pytest.mark.slow
def test_after_the_key_is_deleted_the_same_process_starts_a_cluster_on_a_new_one(scenario):
    scenario("cluster.a_key_is_replaced", noisy=True)
