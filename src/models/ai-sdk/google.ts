// Gemini's package is built in, so that it needs no install. It is large, so the build keeps it in a file of its own.

export { createGoogleGenerativeAI } from "@ai-sdk/google";
