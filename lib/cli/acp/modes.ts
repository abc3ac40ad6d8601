// The modes that an editor offers: plan mode, and the three permission presets.

import type * as acp from "@agentclientprotocol/sdk";
import type { AgentSession, PermissionPreset } from "loop-sdk";
import { usageError } from "../args";

export type Mode = "plan" | PermissionPreset;

/** The id of the config option that sets the mode. */
export const MODE_OPTION = "mode";

/** From the strictest to the freest. */
export const MODES: (acp.SessionMode & { id: Mode })[] = [
  { id: "plan", name: "Plan", description: "Investigates and submits a plan. Changes nothing." },
  { id: "read-only", name: "Read only", description: "Asks before each change." },
  {
    id: "workspace-write",
    name: "Workspace write",
    description: "Changes the project's files. Asks for anything more.",
  },
  { id: "danger-full-access", name: "Full access", description: "Runs with no sandbox, and doesn't ask." },
];

export interface ModeState {
  modes: acp.SessionModeState;
  configOptions: acp.SessionConfigOption[];
}

export function parseMode(id: string): Mode {
  const mode = MODES.find((mode) => mode.id === id);
  if (!mode) throw usageError(`There is no mode ${id}. The modes are ${MODES.map(({ id }) => id).join(", ")}.`);
  return mode.id;
}

export function isStricter(mode: Mode, than: Mode): boolean {
  const rank = (wanted: Mode): number => MODES.findIndex(({ id }) => id === wanted);
  return rank(mode) < rank(than);
}

export function modeOf({ state }: AgentSession): Mode {
  return state.planning.mode === "plan" ? "plan" : state.permissionPreset;
}

/** The session must be idle. Plan mode leaves the preset as it is, for the work that follows. */
export async function applyMode(session: AgentSession, mode: Mode): Promise<void> {
  if (mode !== "plan" && mode !== session.permissionPreset) await session.setPermissionPreset(mode);
  await session.setMode(mode === "plan" ? "plan" : "execute");
}

/** Newer editors read the mode from `configOptions`, and older ones from `modes`. */
export function describeMode(current: Mode): ModeState {
  const options = MODES.map(({ id, ...labels }) => ({ value: id, ...labels }));
  return {
    modes: { currentModeId: current, availableModes: MODES },
    configOptions: [
      { id: MODE_OPTION, name: "Mode", category: "mode", type: "select", currentValue: current, options },
    ],
  };
}
