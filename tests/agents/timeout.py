"""Asks once with a timeout of ten seconds, and prints the answer and the seconds that it took."""

import time

import openai

if __name__ == "__main__":
    start = time.monotonic()
    answer = openai.OpenAI(timeout=10).chat.completions.create(
        model="m", messages=[{"role": "user", "content": "Hello"}]
    )
    print(answer.choices[0].message.content, round(time.monotonic() - start))
