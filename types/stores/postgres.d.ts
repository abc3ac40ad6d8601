import type { SessionStore } from "loop-sdk";
import { type SqlStoreOptions } from "./sql";
interface Queryable {
  query(
    sql: string,
    parameters?: unknown[],
  ): Promise<{
    rows: Record<string, unknown>[];
  }>;
}
/** What is used of a `Pool` of `pg`. */
export interface PostgresPool extends Queryable {
  connect(): Promise<
    Queryable & {
      once(event: "error", listener: () => void): unknown;
      removeListener(event: "error", listener: () => void): unknown;
      release(destroy?: boolean): void;
    }
  >;
  options: {
    allowExitOnIdle?: boolean | undefined;
  };
  readonly ending?: boolean;
  on(event: "error", listener: () => void): unknown;
}
/** Keeps sessions in Postgres, through a pool that you have made, and will end. A lease holds no connection. */
export declare function postgresStore(pool: PostgresPool, options?: SqlStoreOptions): SessionStore;
export {};
