"""template.yaml as CloudFormation would see it."""

from typing import Any

from samtranslator.parser.parser import Parser
from samtranslator.translator.translator import Translator
from samtranslator.yaml_helper import yaml_parse

from harness.local import ROOT


def packaged(code_uri: str) -> Any:
    """The template as `sam package` leaves it."""
    template = yaml_parse((ROOT / "template.yaml").read_text())
    template["Resources"]["Function"]["Properties"]["CodeUri"] = code_uri
    return template


def transformed(code_uri: str) -> Any:
    """The template after the Serverless transform, which moto does not have."""
    return Translator({}, Parser()).translate(packaged(code_uri), {})
