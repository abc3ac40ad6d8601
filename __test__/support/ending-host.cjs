// A program that is ended `delay` ms after the first event of type `during`. With `how` set to "worker", the session
// runs in a worker and the main thread never loads the addon; that thread then lives until its input ends.

const { isMainThread, parentPort, Worker, workerData } = require("node:worker_threads");

const plan = isMainThread ? JSON.parse(process.argv[2]) : workerData;

async function work() {
  const { session } = await require("loop-sdk").createAgentSession(plan.options);
  const end = {
    exit: () => process.exit(7),
    SIGTERM: () => process.kill(process.pid, "SIGTERM"),
    worker: () => parentPort.postMessage("now"),
  }[plan.how];
  const unsubscribe = session.subscribe(({ type }) => {
    if (type !== plan.during) return;
    unsubscribe();
    setTimeout(end, plan.delay);
  });
  await session.prompt("Go");
  throw new Error("The run ended by itself.");
}

if (isMainThread && plan.how === "worker") {
  const worker = new Worker(__filename, { workerData: plan });
  worker.once("message", () => worker.terminate().then(() => console.log("terminated")));
  process.stdin.resume();
} else {
  work();
}
