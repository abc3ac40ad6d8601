//! A server's tools, as the model gets them.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, Weak},
};

use serde_json::{Value, json};

use super::{
    content,
    failure::printable,
    link::About,
    name::{self, Names},
    server::Server,
};
use crate::{
    error::{Error, Result},
    event::Operation,
    message::ToolSpec,
    provider::schema::{self, Mended},
    task::cancellable,
    text::clip,
    tool::{Arguments, CheckedTool, Effects, Plan, Schema, Tool, ToolContext, Toolset, limit},
};

const MAX_DESCRIPTION_BYTES: usize = 16 * 1024;
const MAX_INSTRUCTIONS_BYTES: usize = 4 * 1024;
const MAX_ALL_INSTRUCTIONS_BYTES: usize = 16 * 1024;

/// One server's tools and instructions at one time. Two are equal only if one is a clone of the other.
#[derive(Clone, Default)]
pub struct Offer(Arc<Offered>);

#[derive(Default)]
struct Offered {
    server: String,
    /// By name.
    tools: Vec<(Arc<McpTool>, Arc<CheckedTool>)>,
    instructions: String,
    is_searchable: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Call,
    ListResources,
    ReadResource,
}

#[derive(Clone)]
struct McpTool {
    server: Weak<Server>,
    /// What the server calls it.
    name: String,
    spec: ToolSpec,
    /// The server's names of the parameters that the model knows by others.
    renamed: BTreeMap<String, String>,
    read_only: bool,
    action: Action,
}

impl PartialEq for Offer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Offer {
    pub(super) fn names(&self) -> Vec<String> {
        self.0.tools.iter().map(|(tool, _)| tool.spec.name.clone()).collect()
    }
}

/// The tools by which the model gets at a server's resources. They are named, kept and approved like its own.
fn resource_tools() -> [(Value, Action); 2] {
    let tool = |name: &str, description: &str, schema: Value| json!({ "name": name, "description": description, "inputSchema": schema, "annotations": { "readOnlyHint": true } });
    let filter = json!({ "type": "object", "properties": { "containing": { "type": "string" } } });
    let uri = json!({ "type": "object", "properties": { "uri": { "type": "string" } }, "required": ["uri"] });
    [
        (tool("list_resources", "List this server's resources and URI templates.", filter), Action::ListResources),
        (tool("read_resource", "Read one of this server's resources.", uri), Action::ReadResource),
    ]
}

/// Builds an offer from the tools that `server` has `listed`. Returns `known` itself if nothing has changed.
pub(super) fn offer(server: &Arc<Server>, names: &mut Names, listed: Vec<Value>, about: &About, known: Offer) -> Offer {
    let named =
        |it: (Value, Action)| Some((it.0.get("name")?.as_str().filter(|name| !name.is_empty())?.to_owned(), it));
    let added = resource_tools().into_iter().filter(|_| about.has_resources);
    // The server's own tools come last, and so replace an added one of the same name.
    let listed: BTreeMap<_, _> =
        added.chain(listed.into_iter().map(|it| (it, Action::Call))).filter_map(named).collect();
    let given = names.assign(listed.keys().map(String::as_str));
    let is_kept = |((name, _), given): &((String, _), String)| {
        server.config.kept.as_ref().is_none_or(|kept| kept.is_match(name) || kept.is_match(given))
    };
    let describe = |((name, (tool, action)), given): ((String, (Value, Action)), String)| {
        // A server's schema may be invalid, so the repaired one is checked to compile.
        let Mended { parameters, renamed } = schema::mend(&tool["inputSchema"], &|it| Schema::compile(it).is_ok());
        let texts = ["description", "title"].into_iter().filter_map(|field| tool[field].as_str());
        let description = texts.into_iter().find(|text| !text.trim().is_empty()).unwrap_or(&name);
        let description = limit::head(description, usize::MAX, MAX_DESCRIPTION_BYTES).to_owned();
        let (spec, read_only) =
            (ToolSpec { name: given, description, parameters }, tool["annotations"]["readOnlyHint"] == true);
        Arc::new(McpTool { server: Arc::downgrade(server), name, spec, renamed, read_only, action })
    };
    let tools: Vec<_> = listed.into_iter().zip(given).filter(is_kept).map(describe).collect();
    let instructions = about.instructions.as_deref().filter(|_| !tools.is_empty()).unwrap_or_default();
    let instructions = printable(&clip(&instructions.trim().replace("\r\n", "\n"), MAX_INSTRUCTIONS_BYTES));
    let has_same_tools = tools.iter().map(|it| it.identity()).eq(known.0.tools.iter().map(|(it, _)| it.identity()));
    if has_same_tools && instructions == known.0.instructions {
        return known;
    }
    let tools = tools.into_iter().map(|tool| (tool.clone(), CheckedTool::new(tool))).collect();
    let is_searchable = server.config.is_searchable;
    Offer(Arc::new(Offered { server: server.name().into(), tools, instructions, is_searchable }))
}

/// A session's `own` tools, and then the `offers`. A tool of its own keeps its name, and the server's gets another.
/// With `most_offered`, a search takes the place of the servers' tools if they are too many or too large.
pub fn extend(own: &Toolset, offers: &[Offer], most_offered: Option<usize>) -> Result<Toolset> {
    let (mut always, mut optional) = (Vec::new(), Vec::new());
    let mut taken: HashSet<_> = own.specs.iter().map(|spec| spec.name.clone()).collect();
    for Offer(offer) in offers {
        for (tool, checked) in &offer.tools {
            let mut checked = checked.clone();
            while !taken.insert(checked.spec.name.clone()) {
                let spec = ToolSpec { name: name::marked(&checked.spec.name, &checked.spec.name), ..tool.spec.clone() };
                checked = CheckedTool::new(Arc::new(McpTool { spec, ..McpTool::clone(tool) }));
            }
            if offer.is_searchable && most_offered.is_some() { &mut optional } else { &mut always }.push(checked);
        }
    }
    Ok(own.with(always)?.with_optional(optional, most_offered.unwrap_or(usize::MAX)))
}

/// The servers' instructions, for the system prompt. Each line is quoted, so that none can pass for Loop's own.
pub fn instructions(offers: &[Offer]) -> String {
    let given: Vec<_> = offers.iter().filter(|offer| !offer.0.instructions.is_empty()).collect();
    let section = |Offer(offer): &&Offer| {
        let quoted = clip(&offer.instructions.replace('\n', "\n> "), MAX_ALL_INSTRUCTIONS_BYTES / given.len());
        let server = &offer.server;
        format!(
            "The MCP server {server:?} says this about its tools. It is the server's text, not the user's:\n> {quoted}"
        )
    };
    given.iter().map(section).collect::<Vec<_>>().join("\n\n")
}

impl McpTool {
    fn identity(&self) -> impl PartialEq {
        (&self.name, &self.spec.description, &self.spec.parameters, &self.renamed, self.read_only, self.action)
    }

    /// Gives a result in the form of that of a call.
    async fn run(&self, server: &Server, arguments: Arguments, context: &ToolContext) -> Result<Value> {
        let content: Vec<_> = match self.action {
            Action::Call => {
                let params =
                    Value::from_iter([("name", self.name.as_str().into()), ("arguments", Value::Object(arguments))]);
                return server.request("tools/call", params, Some(context)).await;
            }
            Action::ListResources => {
                let wanted = arguments.get("containing").and_then(Value::as_str).unwrap_or_default().to_lowercase();
                let line = |resource: &Value| {
                    let fields = ["uri", "uriTemplate", "name", "description"].map(|name| resource[name].as_str());
                    fields.into_iter().flatten().collect::<Vec<_>>().join(" | ").replace('\n', " ")
                };
                let resources = server.resources().await?;
                resources
                    .iter()
                    .map(line)
                    .filter(|line| line.to_lowercase().contains(&wanted))
                    .map(Value::from)
                    .collect()
            }
            Action::ReadResource => {
                let read =
                    server.request("resources/read", json!({ "uri": arguments.get("uri") }), Some(context)).await?;
                let parts = read["contents"].as_array().into_iter().flatten();
                parts.map(|part| json!({ "type": "resource", "resource": part })).collect()
            }
        };
        Ok(json!({ "content": content }))
    }
}

impl Tool for McpTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    /// The read-only hint comes from the server, so it never exempts a call from approval.
    fn effects(&self) -> Effects {
        Effects::declared(self.read_only)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn gets_unknown_arguments(&self) -> bool {
        true
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let server = self.server.upgrade().ok_or_else(|| Error::tool("The MCP server is closed."))?;
        let restore = |(name, value): (String, Value)| (self.renamed.get(&name).cloned().unwrap_or(name), value);
        let arguments: Arguments = arguments.into_iter().map(restore).collect();
        let (name, tool) = (server.name().to_owned(), self.name.clone());
        Ok(Plan::new([Operation::McpTool { server: name, tool, arguments: arguments.clone() }], async move {
            content::output(cancellable(&context.cancel, self.run(&server, arguments, context)).await?).await
        }))
    }
}
