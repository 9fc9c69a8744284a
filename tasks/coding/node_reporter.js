// A reporter for `node --test`. It is copied into the sandbox, and adds each test's result to TEST_EVENTS.
const { appendFileSync } = require("node:fs");
const { resolve } = require("node:path");

module.exports = async function* (events) {
  for await (const { type, data } of events) {
    if (type === "test:stderr") yield data.message;
    if (type === "test:fail") yield `${data.name}: ${data.details.error.message}\n`;
    if (type !== "test:pass" && type !== "test:fail") continue;
    // A file that reports no test is listed as a test itself, and passes by its exit status alone.
    if (!data.file || resolve(data.name) === data.file || data.details.type === "suite") continue;
    const passed = type === "test:pass" && !data.skip && !data.todo;
    const event = { test: `${data.file}::${data.name}`, passed };
    appendFileSync(process.env.TEST_EVENTS, `${JSON.stringify(event)}\n`);
  }
};
