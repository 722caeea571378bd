"""A second account in moto, which lends groups to the first."""

from harness.account import Account, tag_list

BORROWER, LENDER = "123456789012", "210987654321"
ROLE = f"arn:aws:iam::{LENDER}:role/targetsync-{BORROWER}"


def lender_beside(account: Account) -> Account:
    """moto lets anyone assume any role, and takes the role's account for the caller's."""
    return Account(account.url, account.binary, account.keys_of_role(f"arn:aws:iam::{LENDER}:role/deployer"))


def lend(lender: Account, name: str, to: str = BORROWER, mode: str = "exclusive") -> str:
    arn = lender.group(name, mode, kind="ip")
    if to:
        lender.elbv2.add_tags(ResourceArns=[arn], Tags=tag_list({"targetsync:account": to}))
    return arn
