"""Cold start, memory and sweeps, beside a plain boto3 function."""
