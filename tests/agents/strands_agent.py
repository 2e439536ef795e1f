"""A Strands agent with one tool, a short clock and no retries. Usage: strands_agent.py API

With `defaults` in place of the API, it has the usual clock and retries, on OpenAI.
"""

import sys

from botocore.config import Config  # type: ignore[import-untyped]
from strands import Agent, tool
from strands.models import BedrockModel, Model
from strands.models.openai import OpenAIModel

CLOCK = 2


@tool
def read(path: str) -> str:
    """Reads a file."""
    return f"The contents of {path}"


def model(api: str) -> Model:
    if api == "openai":
        return OpenAIModel(client_args={"timeout": CLOCK, "max_retries": 0}, model_id="gpt-5")
    config = Config(read_timeout=CLOCK, retries={"total_max_attempts": 1})
    return BedrockModel(boto_client_config=config, model_id="m")


if __name__ == "__main__":
    if sys.argv[1] == "defaults":
        Agent(model=OpenAIModel(model_id="gpt-5"), tools=[read])("Read note.txt.")
    else:
        Agent(model=model(sys.argv[1]), tools=[read], retry_strategy=None)("Read note.txt.")
