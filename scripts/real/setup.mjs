// Fetches llama.cpp and a small model into .cache, once. Needs micromamba (or llama-server on PATH) and python3.

import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { conda } from "../conda.mjs";

const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const MODEL_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"];

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const CACHE = here("../../.cache/real");

const isInstalled = (program) => !spawnSync(program, ["--version"]).error;
const run = (program, ...args) => execFileSync(program, args, { cwd: CACHE, stdio: "inherit" });

function server() {
  return isInstalled("llama-server") ? "llama-server" : join(conda("llama.cpp=*=cpu*"), "llama-server");
}

function model() {
  const file = join(CACHE, "smol.gguf");
  if (existsSync(file)) return file;
  if (!isInstalled("python3")) throw new Error("npm run test:real needs python3, to convert the model.");
  run("python3", "-m", "venv", "venv");
  run("venv/bin/pip", "install", "-q", "huggingface_hub", "gguf");
  run("venv/bin/hf", "download", MODEL, ...MODEL_FILES, "--local-dir", "smol");
  // Under another name at first, so that an interrupted conversion is never taken for the model.
  run("venv/bin/python", here("convert.py"), "smol", "partial.gguf");
  renameSync(join(CACHE, "partial.gguf"), file);
  for (const folder of ["venv", "smol"]) rmSync(join(CACHE, folder), { recursive: true });
  return file;
}

/** The paths of the server, the model, and a chat template that shows so small a model how to call `read`. */
export function setUp() {
  mkdirSync(CACHE, { recursive: true });
  return { server: server(), model: model(), template: here("fewshot.jinja") };
}
