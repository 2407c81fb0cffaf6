// Graphs in JavaScript, on a scripted model.
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage } from "@langchain/core/messages";
import { tool } from "@langchain/core/tools";
import { Annotation, Command, START, StateGraph, interrupt } from "@langchain/langgraph";
import { createAgent } from "langchain";
import { z } from "zod";

const State = Annotation.Root({
  text: Annotation<string>,
  answer: Annotation<string>,
  heard: Annotation<string[]>({ reducer: (old, added) => old.concat(added), default: () => [] }),
});

const refunds = new StateGraph(State)
  .addNode("approve", () => ({ answer: `approved: ${interrupt("refund?")}` }))
  .addEdge(START, "approve")
  .compile();

export const shop = new StateGraph(State)
  .addNode("triage", (state) => ({ heard: [state.text] }))
  .addNode("refund", refunds)
  .addNode("greet", (_, config) => ({ answer: `hello, ${config.context?.name ?? "you"}` }))
  .addNode("crash", () => {
    throw new TypeError("no such order");
  })
  .addEdge(START, "triage")
  .addConditionalEdges("triage", (state) => state.text, ["refund", "greet", "crash"])
  .compile();

const front = new StateGraph(State)
  .addNode("pass", () => new Command({ graph: Command.PARENT, goto: "desk", update: { text: "x" } }))
  .addEdge(START, "pass")
  .compile();

export const handing = new StateGraph(State)
  .addNode("front", front, { ends: ["desk"] })
  .addNode("desk", (state) => ({ answer: `got ${state.text}` }))
  .addEdge(START, "front")
  .compile();

// Asks for its calls, and then repeats the last result. It fails where it is told to.
class Scripted extends BaseChatModel {
  calls: [string, object][];

  constructor(...calls: [string, object][]) {
    super({});
    this.calls = calls;
  }

  _llmType() {
    return "scripted";
  }

  bindTools() {
    return this;
  }

  async _generate(messages) {
    const last = messages.at(-1);
    if (last.text.startsWith("Fail with ")) throw new Error(last.text.slice(10));
    const tool_calls = this.calls.map(([name, args]) => ({ name, args, id: crypto.randomUUID() }));
    const said = last.type === "tool" ? { content: `Done: ${last.text}` } : { content: "", tool_calls };
    const usage_metadata = { input_tokens: 9, output_tokens: 1, total_tokens: 10 };
    return { generations: [{ text: said.content, message: new AIMessage({ ...said, usage_metadata }) }] };
  }
}

const refund = tool(({ order }) => `refunded ${order}`, {
  name: "refund",
  description: "Refund an order.",
  schema: z.object({ order: z.number() }),
});

export const clerk = createAgent({
  model: new Scripted(["refund", { order: 7 }], ["refund", { order: 8 }]),
  tools: [refund],
  systemPrompt: "Be kind.",
});

const delegate = tool(async ({ task }) => (await clerk.invoke({ messages: [task] })).messages.at(-1).text, {
  name: "delegate",
  description: "Ask the clerk.",
  schema: z.object({ task: z.string() }),
});

export const manager = createAgent({
  model: new Scripted(["delegate", { task: "Refund it" }]),
  tools: [delegate],
});
