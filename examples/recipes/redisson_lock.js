// Uses the lock of node-redisson: `npm install`, and then `node redisson_lock.js redis://127.0.0.1:7777`.
const { setTimeout: pause } = require("node:timers/promises");
const { Redisson } = require("node-redisson");

const NAME = "recipe:lock:lock";

function connect(address) {
  const { protocol, hostname, port, pathname } = new URL(address);
  const options = protocol === "unix:" ? { path: pathname } : { host: hostname, port: Number(port || 6379) };
  return new Redisson({ redis: { options }, lockWatchdogTimeout: 9000n }); // It renews every 3 seconds.
}

async function until(condition) {
  while (!(await condition())) await pause(10);
}

async function main(address) {
  const [first, second] = [connect(address), connect(address)];
  const [mine, theirs] = [first.getLock(NAME), second.getLock(NAME)];

  await mine.lock();
  await mine.lock();
  console.log(`the owner has entered ${await first.redis.hvals(NAME)} times`);
  console.log(`another client gets the lock: ${await theirs.tryLock(0, true)}`);

  const deadline = await first.redis.pexpiretime(NAME);
  await until(async () => (await first.redis.pexpiretime(NAME)) > deadline);
  console.log("the watchdog has renewed the lease");

  const waiting = theirs.lock();
  await until(async () => (await first.redis.pubsub("CHANNELS", `*${NAME}*`)).length);
  await mine.unlock();
  await mine.unlock();
  await waiting;
  await theirs.unlock();
  console.log(`the other client has had its turn, and the lock is held: ${await mine.isLocked()}`);
}

if (process.argv.length !== 3) {
  console.error("usage: node redisson_lock.js URL");
  process.exit(2);
}
main(process.argv[2]).then(() => process.exit());
