import { addon } from "./addon";
import { encode, environment, expectObject, native, query } from "./boundary";
import { invalid } from "./errors";
import type { ModelRef, PermissionPreset, Settings } from "./generated/wire";
import { operation } from "./port";

const defaults: [string, string, PermissionPreset, PermissionPreset[]] = JSON.parse(addon.defaults());

/** The provider that is used when nothing names one. */
export const DEFAULT_PROVIDER: string = defaults[0];
/** The model that is used when nothing names one. */
export const DEFAULT_MODEL: string = defaults[1];
/** The preset of a new session when nothing names one. */
export const DEFAULT_PERMISSION_PRESET: PermissionPreset = defaults[2];

/** Whether `value` is the name of a preset. */
export function isPermissionPreset(value: unknown): value is PermissionPreset {
  return defaults[3].includes(value as PermissionPreset);
}

/** Whether built-in tools ask for approval under `preset`. */
export function approvalPolicyFor(preset: PermissionPreset): "ask" | "never" {
  if (!isPermissionPreset(preset)) throw invalid(`Invalid permission preset; use one of ${defaults[3].join(", ")}.`);
  return preset === "danger-full-access" ? "never" : "ask";
}

/** Where settings and sessions are: `LOOP_DATA_DIR`, else `~/.loop`. */
export function getAgentDir(): string {
  return native(() => addon.agentDir(encode({ env: environment(undefined) })));
}

/** Where the sessions of the workspace `cwd` are. */
export function getSessionDir(cwd: string, agentDir?: string): string {
  return native(() => addon.sessionDir(encode({ cwd, agentDir, env: environment(undefined) })));
}

/** The defaults for new sessions. */
export class SettingsManager {
  readonly #settings: Settings;

  private constructor(settings: Settings) {
    this.#settings = settings;
  }

  /** Reads `settings.json` in the agent folder. With no such file, the built-in defaults hold. */
  static async create(agentDir?: string): Promise<SettingsManager> {
    const place = encode({ agentDir, env: environment(undefined) });
    return new SettingsManager(await operation((port) => addon.loadSettings(port, place)));
  }

  /** Defaults that come from no file. */
  static inMemory(model?: ModelRef, permissionPreset?: PermissionPreset): SettingsManager {
    const { provider = null, id = null } = model === undefined ? {} : expectObject("model", model);
    const fields = encode({ ...(model && { provider, model: id }), permissionPreset });
    return new SettingsManager(query(() => addon.settingsInMemory(fields)));
  }

  /** The provider and model, if the settings name them. */
  get defaultModel(): ModelRef | undefined {
    return this.#settings.defaultModel && { ...this.#settings.defaultModel };
  }

  /** The preset of new sessions. */
  get defaultPermissionPreset(): PermissionPreset {
    return this.#settings.defaultPermissionPreset;
  }
}
