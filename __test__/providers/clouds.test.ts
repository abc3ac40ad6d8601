// Bedrock, Azure and Vertex: their endpoints and credentials. Every metadata service is off, or is a mock on loopback.

import { createVerify, generateKeyPairSync } from "node:crypto";
import { chmodSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { createModelRuntime } from "loop-sdk";
import { describe, expect, test } from "vitest";
import { command } from "../support/command";
import { call, failureOf, opened, results, scratch } from "../support/scratch";
import { ANTHROPIC, GEMINI, modelServer, RESPONSES, serve } from "../support/server";

const NO_METADATA = {
  AWS_EC2_METADATA_DISABLED: "true",
  METADATA_SERVER_DETECTION: "none",
  AZURE_TOKEN_CREDENTIALS: "dev",
};
const TOKEN = "a-token-from-the-cloud-0001";
const inAnHour = () => new Date(Date.now() + 3_600_000);

/** A server of credentials. `answer(request)` gives a string, JSON, or `{ status }`. */
async function issuer(answer) {
  const requests = [];
  const { origin } = await serve(async (incoming, response) => {
    const request = { url: incoming.url, headers: incoming.headers, form: new URLSearchParams(await text(incoming)) };
    requests.push(request);
    const body = answer(request, requests.length);
    response.writeHead(body.status ?? 200).end(typeof body === "string" ? body : JSON.stringify(body));
  });
  return { origin, requests };
}

/** A session on `provider` at the strict provider. `files` are in the home folder, which is also all of PATH. */
async function on(provider, { env, files = {}, replies = () => "OK", strict, session: more, ...options } = {}) {
  const server = await modelServer(replies, { strict });
  const HOME = scratch(files);
  for (const [name, content] of Object.entries(files)) if (content.startsWith("#!")) chmodSync(join(HOME, name), 0o755);
  // The proxy takes no tunnels, so a request for one of a cloud's real hosts ends on loopback.
  const variables = { HOME, PATH: HOME, HTTPS_PROXY: server.origin, ...NO_METADATA, ...env };
  const modelRuntime = createModelRuntime({ provider, baseUrl: server.origin, env: variables, ...options });
  const session = await opened({ modelRuntime, env: variables, retry: { maxRetries: 0 }, ...more });
  return { ...server, HOME, modelRuntime, session, ask: async () => (await session.prompt("Go.")).text };
}

const printing = (json) => `#!/bin/sh\necho '${JSON.stringify(json)}'\n`;

describe("amazon-bedrock", () => {
  const aws = {
    accessKeyId: "ASIAEXAMPLEEXAMPLE01",
    secretAccessKey: "the/secret+access-key-0001",
    sessionToken: TOKEN,
    region: "eu-west-3",
  };
  const issued = () => ({
    AccessKeyId: aws.accessKeyId,
    SecretAccessKey: aws.secretAccessKey,
    SessionToken: TOKEN,
    Token: TOKEN,
    Expiration: inAnHour().toISOString(),
  });
  const KEYS = {
    AWS_ACCESS_KEY_ID: aws.accessKeyId,
    AWS_SECRET_ACCESS_KEY: aws.secretAccessKey,
    AWS_SESSION_TOKEN: TOKEN,
  };
  const PROFILE = `aws_access_key_id = ${aws.accessKeyId}\naws_secret_access_key = ${aws.secretAccessKey}\naws_session_token = ${TOKEN}\n`;
  const bedrock = (options) =>
    on("amazon-bedrock", { strict: { aws }, ...options, env: { AWS_REGION: aws.region, ...options.env } });
  const sts = (action) => {
    const fields = Object.entries(issued()).map(([name, value]) => `<${name}>${value}</${name}>`);
    const result = `<${action}Result><Credentials>${fields.join("")}</Credentials></${action}Result>`;
    return issuer(() => `<${action}Response>${result}</${action}Response>`);
  };

  test.each([
    "global.anthropic.claude-haiku-4-5-20251001-v1:0",
    "arn:aws:bedrock:eu-west-3:123456789012:application-inference-profile/abc",
  ])("signs a request for %s as AWS's own signer does", async (modelId) => {
    const { ask, requests } = await bedrock({ env: KEYS, modelId, headers: { "x-team": "blue  green" } });
    expect([await ask(), requests[0].model]).toEqual(["OK", modelId]);
  });

  test("a wrong secret is refused once, and is not in the error", async () => {
    const { ask, requests } = await bedrock({ env: { ...KEYS, AWS_SECRET_ACCESS_KEY: "wrong" } });
    expect([(await failureOf(ask)).status, requests.length]).toEqual([403, 1]);
  });

  test("a bearer token comes first", async () => {
    const { ask, requests } = await bedrock({ env: { ...KEYS, AWS_BEARER_TOKEN_BEDROCK: "bearer" }, strict: {} });
    await ask();
    expect(requests[0].headers.authorization).toBe("Bearer bearer");
  });

  test.each([
    ["clean", (file) => file],
    ["with a byte-order mark and CRLF", (file) => `\ufeff${file.replaceAll("\n", "\r\n")}`],
  ])("reads a profile and its region from files that are %s", async (_, saved) => {
    const files = {
      ".aws/credentials": saved(`[work]\n${PROFILE}`),
      ".aws/config": saved(`[profile work]\nregion = ${aws.region}\n`),
    };
    expect(await (await bedrock({ files, env: { AWS_PROFILE: "work", AWS_REGION: "" } })).ask()).toBe("OK");
  });

  test("runs credential_process", async () => {
    const files = {
      ".aws/config": "[default]\ncredential_process = get\n",
      get: printing({ Version: 1, ...issued() }),
    };
    expect(await (await bedrock({ files })).ask()).toBe("OK");
  });

  test("assumes a role with a web identity", async () => {
    const { origin, requests } = await sts("AssumeRoleWithWebIdentity");
    const env = {
      AWS_ENDPOINT_URL_STS: origin,
      AWS_ROLE_ARN: "arn:aws:iam::123456789012:role/r",
      AWS_WEB_IDENTITY_TOKEN_FILE: "~/jwt",
    };
    expect(await (await bedrock({ files: { jwt: "the-identity" }, env })).ask()).toBe("OK");
    expect(requests[0].url + requests[0].form).toContain("the-identity");
  });

  test("assumes a profile's role with another profile's keys", async () => {
    const role = "[default]\nrole_arn = arn:aws:iam::123456789012:role/r\nsource_profile = base\n";
    const files = {
      ".aws/config": role,
      ".aws/credentials": "[base]\naws_access_key_id = AKIDBASE\naws_secret_access_key = base\n",
    };
    const { origin, requests } = await sts("AssumeRole");
    expect(await (await bedrock({ files, env: { AWS_ENDPOINT_URL_STS: origin } })).ask()).toBe("OK");
    expect(requests[0].headers.authorization).toContain("AKIDBASE");
  });

  test("asks a container's endpoint once, and again when AWS refuses what it gave", async () => {
    const { origin, requests } = await issuer((_, count) => ({
      ...issued(),
      ...(count === 1 && { SecretAccessKey: "stale" }),
    }));
    const { ask } = await bedrock({
      env: { AWS_CONTAINER_CREDENTIALS_FULL_URI: origin, AWS_CONTAINER_AUTHORIZATION_TOKEN: "pod" },
    });
    expect([await ask(), await ask()]).toEqual(["OK", "OK"]);
    expect(requests.map(({ headers }) => headers.authorization)).toEqual(["pod", "pod"]);
  });

  test("says why a container's endpoint gave no answer", async () => {
    const { origin } = await serve(({ socket }) => socket.destroy());
    const { ask } = await bedrock({ env: { AWS_CONTAINER_CREDENTIALS_FULL_URI: origin } });
    expect((await failureOf(ask)).message).toMatch(/ECS credentials: .* can't be reached: connection/i);
  });

  const instance = () =>
    issuer(({ url }) =>
      url.endsWith("/role") ? { Code: "Success", ...issued() } : url.endsWith("/token") ? "session" : "role",
    );
  const onInstance = ({ origin }) => ({ AWS_EC2_METADATA_DISABLED: "", AWS_EC2_METADATA_SERVICE_ENDPOINT: origin });

  test("asks the instance's metadata service", async () => {
    expect(await (await bedrock({ env: onInstance(await instance()) })).ask()).toBe("OK");
  });

  test.each([
    [
      { files: { ".aws/config": "[default]\ncredential_process = get\n", get: "#!/bin/sh\nexit 3\n" } },
      /process failed with status 3/,
    ],
    [{ env: { AWS_PROFILE: "typo" } }, /profile "typo" is missing/],
  ])("a source that fails is reported, and the instance's role does not stand in: %#", async (broken, message) => {
    const metadata = await instance();
    const { ask } = await bedrock({ ...broken, env: { ...broken.env, ...onInstance(metadata) } });
    expect(await failureOf(ask)).toMatchObject({
      code: "MISSING_CREDENTIALS",
      message: expect.stringMatching(message),
    });
    expect(metadata.requests).toEqual([]);
  });

  test("a container's role does not stand in for a profile that is missing", async () => {
    const { origin, requests } = await issuer(issued);
    const { ask } = await bedrock({ env: { AWS_PROFILE: "typo", AWS_CONTAINER_CREDENTIALS_FULL_URI: origin } });
    expect([(await failureOf(ask)).message, requests]).toEqual([expect.stringContaining('"typo" is missing'), []]);
  });

  test("requests that wait for one fetch share its failure, and a later one fetches again", async () => {
    const get = '#!/bin/sh\necho >> "$HOME/runs"; /bin/sleep 1; exit 3\n';
    const files = { ".aws/config": "[default]\ncredential_process = get\n", get };
    const { ask, HOME, modelRuntime } = await bedrock({ files });
    const others = await Promise.all([1, 2, 3].map(() => opened({ modelRuntime, retry: { maxRetries: 0 } })));
    const failures = await Promise.all(others.map((session) => failureOf(session.prompt("Go."))));
    expect(failures.map(({ code }) => code)).toEqual(Array(3).fill("MISSING_CREDENTIALS"));
    await failureOf(ask);
    expect(readFileSync(join(HOME, "runs"), "utf8")).toHaveLength(2);
  });

  test("commands get the region but no secret, and a secret in a file is masked", async () => {
    const replies = [
      call("bash", { command: 'echo "$AWS_REGION,$AWS_SECRET_ACCESS_KEY,$AWS_SESSION_TOKEN,$GITHUB_TOKEN"; cat log' }),
      "OK",
    ];
    const session = { permissionPreset: "danger-full-access", cwd: scratch({ log: aws.secretAccessKey }) };
    const env = { ...KEYS, GITHUB_TOKEN: "a-token-for-github-000001", PATH: "/usr/bin:/bin" };
    const served = await bedrock({ env, replies, session });
    await served.ask();
    expect(results(served.session)[0].text).toMatch(
      /^eu-west-3,,,a-token-for-github-000001\n\[hidden key ending in 0001\]/,
    );
  });
});

describe("azure", () => {
  const principal = (origin) => ({
    AZURE_TOKEN_CREDENTIALS: "EnvironmentCredential",
    AZURE_AUTHORITY_HOST: origin,
    AZURE_TENANT_ID: "t",
    AZURE_CLIENT_ID: "c",
  });
  const granted = (serial = "", expires_in = 3600) => ({
    access_token: TOKEN + serial,
    expires_in,
    token_type: "Bearer",
  });

  test("a key goes in api-key, to the v1 API", async () => {
    const { ask, requests } = await on("azure", { env: { AZURE_OPENAI_API_KEY: "key" }, modelId: "my-deployment" });
    await ask();
    expect(requests[0]).toMatchObject({
      api: RESPONSES,
      path: "/openai/v1/responses",
      model: "my-deployment",
      headers: { "api-key": "key" },
    });
  });

  test("a service principal's token is kept, and is renewed near its end and after a 401", async () => {
    const { origin, requests: grants } = await issuer((_, count) => granted(count, count === 1 ? 1 : 3600));
    const replies = ["OK", "OK", "OK", { status: 401, body: {} }, "OK"];
    const { ask, requests } = await on("azure", { replies, env: { ...principal(origin), AZURE_CLIENT_SECRET: "s" } });
    await ask();
    await new Promise((resolve) => setTimeout(resolve, 1000));
    for (let times = 0; times < 3; times++) await ask();
    expect(requests.map(({ headers }) => headers.authorization.at(-1)).join("")).toBe("12223");
    expect(Object.fromEntries(grants[0].form)).toMatchObject({
      client_secret: "s",
      scope: "https://cognitiveservices.azure.com/.default",
    });
  });

  test("a workload identity's token is exchanged", async () => {
    const { origin, requests } = await issuer(() => granted());
    const env = {
      ...principal(origin),
      AZURE_TOKEN_CREDENTIALS: "WorkloadIdentityCredential",
      AZURE_FEDERATED_TOKEN_FILE: "~/jwt",
    };
    expect(await (await on("azure", { env, files: { jwt: "the-identity" }, strict: { apiKey: TOKEN } })).ask()).toBe(
      "OK",
    );
    expect(requests[0].form.get("client_assertion")).toBe("the-identity");
  });

  test.each([
    ["a virtual machine", (origin) => ({ AZURE_POD_IDENTITY_AUTHORITY_HOST: origin })],
    ["App Service", (origin) => ({ IDENTITY_ENDPOINT: origin, IDENTITY_HEADER: "h" })],
  ])("the managed identity of %s is asked", async (_, variables) => {
    const { origin } = await issuer(() => ({ access_token: TOKEN, expires_on: `${Math.floor(inAnHour() / 1000)}` }));
    const env = { AZURE_TOKEN_CREDENTIALS: "prod", ...variables(origin) };
    expect(await (await on("azure", { env, strict: { apiKey: TOKEN } })).ask()).toBe("OK");
  });

  test("the Azure CLI is asked", async () => {
    const files = {
      az: printing({ accessToken: TOKEN, expires_on: Math.floor(inAnHour() / 1000), tokenType: "Bearer" }),
    };
    expect(await (await on("azure", { files, strict: { apiKey: TOKEN } })).ask()).toBe("OK");
  });
});

describe("google-vertex", () => {
  const { privateKey, publicKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const granted = { access_token: TOKEN, expires_in: 3600 };
  const account = (origin) =>
    JSON.stringify({
      type: "service_account",
      project_id: "from-file",
      client_email: "a@b.example",
      private_key: privateKey.export({ type: "pkcs8", format: "pem" }),
      token_uri: origin,
    });

  test.each([
    ["gemini-3.8-flash", GEMINI, "google"],
    ["claude-sonnet-5-6", ANTHROPIC, "anthropic"],
  ])("a service account reaches %s", async (modelId, api, publisher) => {
    const { origin, requests: grants } = await issuer(() => granted);
    const env = { GOOGLE_APPLICATION_CREDENTIALS: "~/key.json", GOOGLE_CLOUD_LOCATION: "europe-west4" };
    const { ask, requests } = await on("google-vertex", {
      modelId,
      env,
      files: { "key.json": account(origin) },
      strict: { apiKey: TOKEN },
    });
    expect([await ask(), requests[0].api]).toEqual(["OK", api]);
    expect(requests[0].path).toContain(
      `/v1/projects/from-file/locations/europe-west4/publishers/${publisher}/models/${modelId}:`,
    );
    const [, signed, signature] = grants[0].form.get("assertion").match(/(.*)\.(.*)/);
    expect(createVerify("sha256").update(signed).verify(publicKey, signature, "base64url")).toBe(true);
  });

  test("the metadata server is asked, and its token is masked in an error", async () => {
    const { origin } = await issuer(() => granted);
    const env = { METADATA_SERVER_DETECTION: "", GCE_METADATA_HOST: new URL(origin).host, GOOGLE_CLOUD_PROJECT: "p" };
    const replies = ({ headers }) => ({ status: 401, body: { error: { message: headers.authorization } } });
    const { message } = await failureOf((await on("google-vertex", { env, replies })).ask);
    expect(message).toMatch(/Bearer \[redacted\].*Google Cloud credentials/);
  });

  test("a copy of the key file in the workspace is masked", async () => {
    const files = { "key.json": account((await issuer(() => granted)).origin) };
    const env = { GOOGLE_APPLICATION_CREDENTIALS: "~/key.json" };
    const replies = [call("read", { path: "key.json" }), "OK"];
    const { ask, session } = await on("google-vertex", { env, files, replies, session: { cwd: scratch(files) } });
    await ask();
    expect(results(session)[0].text).toContain("from-file");
    expect(results(session)[0].text).not.toMatch(/[\w+/]{40}/);
  });

  test("an API key needs no project", async () => {
    const { ask, requests } = await on("google-vertex", { env: { GOOGLE_CLOUD_API_KEY: "key" } });
    await ask();
    expect(requests[0]).toMatchObject({
      path: expect.stringMatching(/^\/v1\/publishers\/google\//),
      headers: { "x-goog-api-key": "key" },
    });
  });

  test("an endpoint that .env names gets no credentials from the home folder", async () => {
    const [{ origin, requests: grants }, server] = [await issuer(() => granted), await modelServer(["OK"])];
    const HOME = scratch({ ".config/gcloud/application_default_credentials.json": account(origin) });
    const cwd = scratch({ ".env": `LOOP_AI_PROVIDER=google-vertex\nLOOP_AI_BASE_URL=${server.origin}\n` });
    await command(["Go"], { cwd, env: { HOME, ...NO_METADATA }, input: "" }).done;
    expect([grants, server.requests.map(({ headers }) => headers.authorization)]).toEqual([[], [undefined]]);
  });
});

test.each([
  ["amazon-bedrock", {}, /No AWS credentials.*AWS_PROFILE/],
  ["azure", {}, /No Azure credentials.*az login/],
  ["google-vertex", { GOOGLE_CLOUD_PROJECT: "p" }, /No Google Cloud credentials.*gcloud auth/],
  [
    "google-vertex",
    { GOOGLE_CLOUD_PROJECT: "p", GOOGLE_APPLICATION_CREDENTIALS: "~/none.json" },
    /no file at .*none\.json/,
  ],
])("%s without credentials says what to do: %j", async (provider, env, message) => {
  const { ask, requests } = await on(provider, { env });
  expect(await failureOf(ask)).toMatchObject({ code: "MISSING_CREDENTIALS", message: expect.stringMatching(message) });
  expect(requests).toEqual([]);
});

test.each([
  ["amazon-bedrock", {}, /Set AWS_REGION/],
  ["amazon-bedrock", { AWS_REGION: "x.invalid/" }, /AWS_REGION.* only letters/],
  ["azure", {}, /Set AZURE_OPENAI_ENDPOINT/],
  ["google-vertex", {}, /Set GOOGLE_CLOUD_PROJECT/],
])("%s with no usable address fails its check: %j", async (provider, env, message) => {
  const runtime = createModelRuntime({ provider, env: { HOME: scratch(), ...NO_METADATA, ...env } });
  expect((await failureOf(runtime.checkModel(runtime.getDefaultModel()))).message).toMatch(message);
});
