// One thread through the official client. Each line of input is a stretch, and each line of output says how it went.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const [url, token] = process.argv.slice(2);
const agent = new HttpAgent({ url, threadId: "t1", headers: { Authorization: `Bearer ${token}` } });
const tell = (news) => console.log(JSON.stringify(news));
const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
// When a socket breaks, the client rejects the stretch and also leaves a second rejection unhandled.
process.on("unhandledRejection", (error) => {
  if (error.message !== "terminated") throw error;
});

for await (const line of createInterface({ input: process.stdin })) {
  const { say, resume } = JSON.parse(line);
  if (say) agent.addMessage({ id: crypto.randomUUID(), role: "user", content: say });
  try {
    const onTextMessageContentEvent = ({ event }) => tell({ delta: event.delta });
    const { result } = await agent.runAgent({ resume }, { onTextMessageContentEvent });
    tell({ result, interrupts: agent.pendingInterrupts, messages: agent.messages, warnings });
  } catch (error) {
    tell({ error: error.message });
  }
}
