import re


def test_it_needs_no_newer_glibc_than_the_manual_says(program):
    """Lambda's provided.al2023 has 2.34."""
    versions = re.findall(rb"GLIBC_2\.(\d+)", program.read_bytes())
    assert max(map(int, versions)) <= 30
