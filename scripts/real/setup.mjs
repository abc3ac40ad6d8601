// Fetches llama.cpp and a small model into .cache/real, once. Needs micromamba (or llama-server on PATH) and python3.

import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const MODEL_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"];

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const CACHE = here("../../.cache/real");

const isInstalled = (program) => !spawnSync(program, ["--version"]).error;
const run = (program, ...args) => execFileSync(program, args, { cwd: CACHE, stdio: "inherit" });

function need(program, remedy) {
  if (!isInstalled(program)) throw new Error(`npm run test:real needs ${program}. ${remedy}`);
}

function server() {
  const cached = join(CACHE, "llama/bin/llama-server");
  if (isInstalled(cached)) return cached;
  if (isInstalled("llama-server")) return "llama-server";
  need("micromamba", "Install it, or put llama.cpp's llama-server on PATH.");
  rmSync(join(CACHE, "llama"), { recursive: true, force: true });
  run("micromamba", "create", "-qy", "-p", join(CACHE, "llama"), "-c", "conda-forge", "llama.cpp=*=cpu*");
  return cached;
}

function model() {
  const file = join(CACHE, "smol.gguf");
  if (existsSync(file)) return file;
  need("python3", "It converts the model.");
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
