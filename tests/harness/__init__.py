"""Loopback stand-ins for AWS and Lambda, shared by the tests, the demo and the benchmark."""
