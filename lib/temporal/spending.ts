// Makes plain limits hold for a whole prompt, although each of its turns and tries opens the session anew.

import { type AgentSessionOptions, Budget, type Spend } from "loop-sdk";

export class Spending {
  #budget: Budget | undefined;

  constructor(private readonly earlier: Spend = { tokens: 0, costUsd: 0 }) {}

  /** What the prompt has spent so far; `undefined` while that is nothing. */
  get total(): Spend | undefined {
    const { tokens = 0, costUsd = 0 } = this.#budget?.spent ?? {};
    const total = { tokens: this.earlier.tokens + tokens, costUsd: this.earlier.costUsd + costUsd };
    return total.tokens > 0 || total.costUsd > 0 ? total : undefined;
  }

  /** What is left of plain limits. A `Budget` of the host's keeps its own count, and stays as it is. */
  remainderOf(given: AgentSessionOptions["budget"]): Budget | undefined {
    if (given === undefined || given instanceof Budget) return given;
    const budget = new Budget(given);
    if (budget.maxTokens !== undefined) budget.maxTokens = Math.max(0, budget.maxTokens - this.earlier.tokens);
    if (budget.maxCostUsd !== undefined) budget.maxCostUsd = Math.max(0, budget.maxCostUsd - this.earlier.costUsd);
    this.#budget = budget;
    return budget;
  }
}
