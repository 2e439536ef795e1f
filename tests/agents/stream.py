"""Streams one answer with the named SDK, and prints its text or the class that it raised."""

import sys

import anthropic
import openai
from google import genai


def stream(sdk: str) -> str:
    if sdk == "openai":
        chunks = openai.OpenAI().chat.completions.create(
            model="m", messages=[{"role": "user", "content": "Hello"}], stream=True
        )
        return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
    if sdk == "anthropic":
        with anthropic.Anthropic().messages.stream(
            model="m", max_tokens=64, messages=[{"role": "user", "content": "Hello"}]
        ) as message:
            return message.get_final_text()
    with genai.Client() as client:
        parts = client.models.generate_content_stream(model="m", contents="Hello")
        return "".join(part.text or "" for part in parts)


if __name__ == "__main__":
    try:
        print(stream(sys.argv[1]))
    except Exception as error:
        print("raised", type(error))
