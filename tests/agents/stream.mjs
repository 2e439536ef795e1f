// Streams one answer with the SDK that is named, and prints its text.

const sdks = {
  async anthropic() {
    const { default: Anthropic } = await import("@anthropic-ai/sdk");
    const messages = [{ role: "user", content: "Hello" }];
    return new Anthropic().messages.stream({ model: "m", max_tokens: 64, messages }).finalText();
  },
  async gemini() {
    const { GoogleGenAI } = await import("@google/genai");
    const parts = await new GoogleGenAI({}).models.generateContentStream({ model: "m", contents: "Hello" });
    let text = "";
    for await (const part of parts) text += part.text ?? "";
    return text;
  },
  async vercel() {
    const [{ streamText }, { anthropic }] = await Promise.all([import("ai"), import("@ai-sdk/anthropic")]);
    return streamText({ model: anthropic("claude-sonnet-4-5"), prompt: "Hello" }).text;
  },
};

console.log(await sdks[process.argv[2]]());
