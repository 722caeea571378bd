import re


def test_it_needs_no_newer_glibc_than_the_manual_says(program):
    """Lambda's provided.al2023 has 2.34."""
    versions = re.findall(rb"GLIBC_2\.(\d+)", program.read_bytes())
    assert max(map(int, versions)) <= 30


def test_it_has_no_client_that_only_the_command_line_needs(program):
    code = program.read_bytes()
    assert b"DescribeTargetHealth" in code
    assert [
        name for name in (b"DescribeAlarms", b"ListRuleNamesByTarget", b"ListEventSourceMappings") if name in code
    ] == []
