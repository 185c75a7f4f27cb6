// Adds jobs to a BullMQ queue one by one, works them off, and prints the seconds: bullmq_jobs.js PORT COUNT
const { Queue, Worker } = require("bullmq");

const [port, count] = process.argv.slice(2).map(Number);
const connection = { host: "127.0.0.1", port };

async function main() {
  const queue = new Queue(`jobs-${process.pid}`, { connection });
  await queue.waitUntilReady();
  const start = performance.now();
  for (let number = 0; number < count; number++) {
    await queue.add("mail", { number, to: `user${number}@example.com` }, { attempts: 3 });
  }
  const worker = new Worker(queue.name, async (job) => job.data.number, { connection, concurrency: 10 });
  await new Promise((resolve, reject) => {
    let done = 0;
    worker.on("completed", () => ++done === count && resolve());
    worker.on("failed", (_, error) => reject(error));
    worker.on("error", reject);
  });
  const seconds = (performance.now() - start) / 1000;
  if ((await queue.getCompletedCount()) !== count) throw new Error("Some jobs are not recorded as completed.");
  await worker.close();
  await queue.close();
  console.log(seconds);
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
