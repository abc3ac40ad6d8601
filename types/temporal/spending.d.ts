import { type AgentSessionOptions, Budget, type Spend } from "loop-sdk";
export declare class Spending {
  #private;
  private readonly earlier;
  constructor(earlier?: Spend);
  /** What the prompt has spent so far; `undefined` while that is nothing. */
  get total(): Spend | undefined;
  /** What is left of plain limits. A `Budget` of the host's keeps its own count, and stays as it is. */
  remainderOf(given: AgentSessionOptions["budget"]): Budget | undefined;
}
