import type { SessionStore } from "loop-sdk";
import { type SqlStoreOptions } from "./sql";
/** What is used of a `Pool` of `pg`. */
export interface PostgresPool {
  query(
    sql: string,
    parameters?: unknown[],
  ): Promise<{
    rows: Record<string, unknown>[];
  }>;
  connect(): Promise<{
    query(
      sql: string,
      parameters?: unknown[],
    ): Promise<{
      rows: Record<string, unknown>[];
    }>;
    once(event: "error", listener: () => void): unknown;
    removeListener(event: "error", listener: () => void): unknown;
    release(destroy?: boolean): void;
  }>;
  options: {
    allowExitOnIdle?: boolean | undefined;
  };
}
/** Keeps sessions in Postgres, through a pool that you have made, and will end. A lease holds no connection. */
export declare function postgresStore(pool: PostgresPool, options?: SqlStoreOptions): SessionStore;
