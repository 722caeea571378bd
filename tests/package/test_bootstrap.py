import re


def test_the_bootstrap_needs_no_newer_glibc_than_lambda_has(request):
    versions = re.findall(rb"GLIBC_2\.(\d+)", request.config.getoption("--binary").read_bytes())
    assert max(map(int, versions)) <= 34
