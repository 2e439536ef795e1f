"""The official SDKs, with their retries off, read one whole answer through a killed server.

Usage: check_sdks.py GATEWAY, with LLAMA_SERVER and MODEL set.
"""

import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import anthropic
import openai

PROMPT = "Tell a short story about a lighthouse keeper."
KILL_AT_PIECE = 8

OnText = Callable[[str], None]
Reader = Callable[[str, OnText], str]


def openai_chat(url: str, on_text: OnText) -> str:
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
    with client.chat.completions.stream(
        model="smol", messages=[{"role": "user", "content": PROMPT}], max_tokens=60, temperature=0
    ) as stream:
        for event in stream:
            if event.type == "content.delta":
                on_text(event.delta)
        # `get_final_completion` would raise at the token limit, which this small model reaches.
        choice = stream.current_completion_snapshot.choices[0]
    assert choice.finish_reason in ("stop", "length")
    return choice.message.content or ""


def openai_responses(url: str, on_text: OnText) -> str:
    """The `responses.stream` helper cannot read even llama.cpp's healthy events."""
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
    endings = []
    for event in client.responses.create(
        model="smol", input=PROMPT, max_output_tokens=60, temperature=0, stream=True
    ):
        if event.type == "response.output_text.delta":
            on_text(event.delta)
        elif event.type == "response.completed":
            endings.append(event.response.output_text)
    (text,) = endings
    return text


def anthropic_messages(url: str, on_text: OnText) -> str:
    client = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0)
    with client.messages.stream(
        model="smol",
        messages=[{"role": "user", "content": PROMPT}],
        max_tokens=60,
        extra_body={"temperature": 0},
    ) as stream:
        for text in stream.text_stream:
            on_text(text)
        message = stream.get_final_message()
    assert message.stop_reason in ("end_turn", "max_tokens")
    (block,) = message.content
    assert block.type == "text"
    return block.text


def check(gateway: str, read: Reader, continuation: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    serve = [str(Path(__file__).with_name("serve")), port]
    server = subprocess.Popen(serve)
    flags = f"--listen 127.0.0.1:0 --upstream http://127.0.0.1:{port} --delivery resume"
    flags += f" --continuation {continuation} --max-retries 14 --backoff 20ms"
    proxy = subprocess.Popen([gateway, *flags.split()], stderr=subprocess.PIPE, text=True)
    pieces: list[str] = []

    def on_text(text: str) -> None:
        nonlocal server
        pieces.append(text)
        if len(pieces) == KILL_AT_PIECE:
            server.kill()
            server.wait()
            server = subprocess.Popen(serve)

    try:
        assert proxy.stderr is not None
        answer = read(proxy.stderr.readline().split()[-1], on_text)
    finally:
        for process in (server, proxy):
            process.kill()
        server.wait()
        log = proxy.communicate()[1]

    assert "bytes had been delivered" in log, f"the answer was not cut:\n{log}"
    assert answer == "".join(pieces), f"{answer!r} is not {pieces}"
    before_the_kill = "".join(pieces[:KILL_AT_PIECE])
    assert answer.count(before_the_kill) == 1, answer
    assert continuation != "prefill" or len(pieces) > 2 * KILL_AT_PIECE, answer
    print(
        f"{read.__name__}, {continuation}: {before_the_kill!r} + {answer[len(before_the_kill) :]!r}"
    )


if __name__ == "__main__":
    for reader in (openai_chat, openai_responses, anthropic_messages):
        for how in ("user-turn", "prefill"):
            check(sys.argv[1], reader, how)
