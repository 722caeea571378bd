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


def upload(account: Account) -> None:
    """Puts an empty function at CODE."""
    archive, s3 = io.BytesIO(), account.client("s3")
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("bootstrap", "")
    s3.create_bucket(Bucket="code")
    s3.put_object(Bucket="code", Key="function.zip", Body=archive.getvalue())


def transformed() -> Any:
    """The template after `sam package` and the Serverless transform, which moto does not have."""
    template = yaml_parse((ROOT / "template.yaml").read_text())
    for function in ("Function", "GateFunction"):
        template["Resources"][function]["Properties"]["CodeUri"] = CODE
    return Translator({}, Parser()).translate(template, {})
