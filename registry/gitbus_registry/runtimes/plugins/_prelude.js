// Written by `gitbus install`, which overwrites changes. Passes the runtime's events to gitbus-hook.
import { spawn } from "node:child_process";

const HOOK = "$hook";
const WAITER = "$waiter";
const SESSION_VARIABLE = "$session_variable";
const HOOK_LIMIT_MS = 30_000;
const WAKE = 2;

function start(command, event, options) {
  const child = spawn("/bin/sh", ["-c", command], { cwd: event.cwd, ...options });
  const result = { stdout: "", stderr: "" };
  for (const name in result) child[name].setEncoding("utf8").on("data", (text) => (result[name] += text));
  child.stdin.on("error", () => {}).end(JSON.stringify(event));
  const done = new Promise((resolve) => {
    child.on("error", () => resolve(result)).on("close", (code) => resolve({ ...result, code }));
    // The shell's child can outlive it and hold the pipes.
    child.on("exit", (_, signal) => signal && resolve(result));
  });
  return { child, done };
}

// No fault of gitbus may fail the user's prompt or tool call.
const quietly =
  (handler) =>
  (...inputs) =>
    handler(...inputs).catch(() => {});

let lastHook = Promise.resolve();

// Runs the hook, and returns the text that it has for the model, if any. That has been marked read, so call this only
// where the text will reach the model. Hooks run in order, or a late Stop would record a busy session as idle.
async function runHook(event) {
  const run = () => start(HOOK, event, { timeout: HOOK_LIMIT_MS }).done;
  const { stdout } = await (lastHook = lastHook.then(run, run));
  const printed = stdout.startsWith("{") ? JSON.parse(stdout) : {};
  return printed.hookSpecificOutput?.additionalContext ?? printed.reason;
}
