// usage: calls.js stops|jumps|wait. Does what JavaCalls.java does, in a worker, in the pool of
// threads and in the first thread, while V8 compiles and WebAssembly gets code of its own.
const fs = require("fs");
const { Worker, isMainThread } = require("worker_threads");
const ROUNDS = 150, PROBES = 200;

async function work(name, api) {
    for (let i = 0; i < ROUNDS; i++) {
        await api("mkdir", name);
        await api("writeFile", `${name}/a`, "some bytes");
        await api("truncate", `${name}/a`, 4);
        await api("rename", `${name}/a`, `${name}/b`);
        await api("unlink", `${name}/b`);
        await api("rmdir", name);
    }
}

const direct = (call, ...rest) => fs[`${call}Sync`](...rest);
const pooled = (call, ...rest) => fs.promises[call](...rest);
const switches = () => Number(
    /\nvoluntary_ctxt_switches:\s*(\d+)/.exec(fs.readFileSync("/proc/thread-self/status"))[1]);

function stops() {
    const before = switches();
    for (let i = 0; i < PROBES; i++)
        fs.existsSync("/");
    return switches() - before >= PROBES / 2;
}

function staysOnStops() {
    const end = performance.now() + (process.argv[2] === "stops" ? 0 : 30000);
    while (stops())
        if (performance.now() > end)
            return true;
    return false;
}

async function main() {
    if (process.argv[2] === "wait") {
        fs.writeSync(1, "ready\n");
        fs.readSync(0, Buffer.alloc(8));
    }
    staysOnStops();
    new WebAssembly.Module(Uint8Array.of(0, 97, 115, 109, 1, 0, 0, 0, 1, 4, 1, 96, 0, 0, 3, 2, 1, 0,
                                         10, 4, 1, 2, 0, 11));
    await Promise.all([work("0", direct), work("1", pooled)]);
    await new Promise(resolve => new Worker(__filename).on("exit", resolve));
    console.log(staysOnStops() ? "stops" : "jumps");
}

isMainThread ? main() : work("2", direct);
