//! A tool call, through the reader of loose JSON and the repair. The first line is the tool's name, and the second is the
//! schema of the host's tool `own`. The rest is the arguments.

#![no_main]

use std::sync::Arc;

use loop_sdk::fuzzed::{
    Arguments, CheckedTool, Effects, Error, Plan, Script, Tool, ToolCall, ToolContext, ToolSpec, Toolset,
    parse_loosely, repair,
};
use serde_json::Value;

const BUILTINS: [&str; 10] = ["bash", "process", "read", "write", "edit", "apply_patch", "grep", "glob", "ls", "todo"];

struct HostTool(Value);

impl Tool for HostTool {
    fn spec(&self) -> ToolSpec {
        ToolSpec { name: "own".into(), description: String::new(), parameters: self.0.clone() }
    }

    fn effects(&self) -> Effects {
        Effects::READ_ONLY
    }

    fn gets_unknown_arguments(&self) -> bool {
        true
    }

    async fn plan<'a>(&'a self, _: Arguments, _: &'a ToolContext) -> Result<Plan<'a>, Error> {
        unreachable!("a repair runs no tool")
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [name, schema, arguments] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else { return };
    let Ok(Value::Object(given)) = parse_loosely(arguments) else { return };
    let own = parse_loosely(schema).ok().and_then(|schema| CheckedTool::verified(Arc::new(HostTool(schema))).ok());
    let tools = BUILTINS.into_iter().filter_map(CheckedTool::builtin).chain(own.clone()).collect();
    let mut call = ToolCall { name: name.into(), arguments: given.clone(), ..Default::default() };
    let note = repair(&mut call, &Toolset::new(tools).unwrap()).note().unwrap_or_default();
    assert!(note.len() < 1000 && !note.contains(char::is_control), "the note is one short line");

    if name == "own" && own.is_some_and(|own| own.check(given.clone()).is_ok_and(|checked| checked == given)) {
        assert_eq!((&call.arguments, &*note), (&given, ""), "what a host's schema accepts is never changed");
    }
    if call.arguments_error.is_some() {
        return;
    }
    for key in ["path", "content"] {
        if call.name == "write" && given.get(key).is_some_and(Value::is_string) {
            assert_eq!(call.arguments.get(key), given.get(key), "what is written, and where, is never changed");
        }
    }
    if note.contains("command is a program and its arguments")
        && let Some(Ok(words)) = given.get("command").cloned().map(serde_json::from_value::<Vec<String>>)
        && words.len() > 1
        && !words[0].ends_with("sh")
        && let script = Script::read(call.arguments["command"].as_str().unwrap())
        && script.is_plain
        && let [command] = &script.commands[..]
    {
        assert!(command.words.iter().map(|word| &word.text).eq(&words), "a list of words runs as just those words");
    }
});
