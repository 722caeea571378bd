"""template.yaml as CloudFormation would see it."""

import io
import zipfile
from typing import Any

from samtranslator.parser.parser import Parser
from samtranslator.translator.translator import Translator
from samtranslator.yaml_helper import yaml_parse

from harness.account import Account
from harness.local import ROOT

CODE = "s3://code/function.zip"


def package(bootstrap: str = "") -> bytes:
    """A function's zip. moto never runs it."""
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr(zipfile.ZipInfo("bootstrap"), bootstrap)
    return archive.getvalue()


def upload(account: Account) -> None:
    """Puts an empty function at CODE."""
    s3 = account.client("s3")
    s3.create_bucket(Bucket="code")
    s3.put_object(Bucket="code", Key="function.zip", Body=package())


def transformed() -> Any:
    """The template after `sam package` and the Serverless transform, which moto does not have."""
    template = yaml_parse((ROOT / "template.yaml").read_text())
    for function in ("Function", "GateFunction"):
        template["Resources"][function]["Properties"]["CodeUri"] = CODE
    return transform(template)


def transform(template: Any) -> Any:
    return Translator({}, Parser()).translate(template, {})
