"""Streams one answer in the named dialect, and prints what the SDK's types refuse in each event."""

import json
import os
import sys
import urllib.request
from collections.abc import Iterator
from http.client import IncompleteRead
from typing import Any

from anthropic.types import ErrorResponse, RawMessageStreamEvent
from google.genai.types import GenerateContentResponse, JobError
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from openai.types.shared import ErrorObject
from pydantic import TypeAdapter, ValidationError

TURNS = [{"role": "user", "content": "Hello"}]
ASK = {"model": "m", "stream": True}
REQUESTS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "chat": ("OPENAI_BASE_URL", "/chat/completions", {**ASK, "messages": TURNS}),
    "responses": ("OPENAI_BASE_URL", "/responses", {**ASK, "input": TURNS}),
    "anthropic": ("ANTHROPIC_BASE_URL", "/v1/messages", {**ASK, "messages": TURNS}),
    "gemini": (
        "GOOGLE_GEMINI_BASE_URL",
        "/v1beta/models/m:streamGenerateContent?alt=sse",
        {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]},
    ),
}


def events(dialect: str) -> Iterator[dict[str, Any]]:
    variable, path, body = REQUESTS[dialect]
    request = urllib.request.Request(os.environ[variable] + path, json.dumps(body).encode())
    try:
        stream = urllib.request.urlopen(request).read()
    except IncompleteRead as broken:
        stream = broken.partial
    for line in stream.decode().splitlines():
        if line.startswith(("data: {", "{")):
            yield json.loads(line.removeprefix("data: "))


def typed(dialect: str, event: dict[str, Any]) -> tuple[str, Any, Any]:
    """The event's name, the SDK's type for it, and the value that must have that type."""
    name = event.get("type", "error" if "error" in event else "chunk")
    match dialect, name:
        case "chat", "error":
            return name, ErrorObject, event["error"]
        case "gemini", "error":
            return name, JobError, {key: event["error"][key] for key in ("code", "message")}
        case "anthropic", "error":
            return name, ErrorResponse, event
        # The SDKs skip these by name.
        case _, "ping" | "keepalive":
            return name, dict, event
    kinds = {
        "chat": ChatCompletionChunk,
        "responses": ResponseStreamEvent,
        "anthropic": RawMessageStreamEvent,
        "gemini": GenerateContentResponse,
    }
    return name, kinds[dialect], event


if __name__ == "__main__":
    for event in events(sys.argv[1]):
        name, kind, value = typed(sys.argv[1], event)
        print(name)
        try:
            TypeAdapter(kind).validate_python(value)
        except ValidationError as refusal:
            for flaw in refusal.errors():
                print("refused:", name, flaw["loc"], flaw["msg"])
