"""Reads an Interactions stream with google-genai, and prints its errors in their order."""

from google import genai
from google.genai.interactions import ErrorEvent

if __name__ == "__main__":
    client = genai.Client()
    try:
        for event in client.interactions.create(model="m", input="Hello", stream=True):
            if isinstance(event, ErrorEvent) and event.error:
                print(event.error.message, end=" ")
    except Exception:
        print("and it raised")
