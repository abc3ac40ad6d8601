//! Checks values against a JSON Schema, and words the faults for a model.

use serde_json::Value;

const FAULTS_SHOWN: usize = 5;

pub struct Schema(jsonschema::Validator);

impl Schema {
    pub fn compile(schema: &Value) -> Result<Self, String> {
        jsonschema::options().offline().build(schema).map(Self).map_err(|error| error.to_string())
    }

    pub fn check(&self, value: &Value) -> Result<(), String> {
        if self.0.is_valid(value) {
            return Ok(());
        }
        // Masked, because the value may be a whole file.
        let faults =
            self.0.iter_errors(value).take(FAULTS_SHOWN).map(|fault| match fault.instance_path().to_string() {
                path if path.is_empty() => fault.masked().to_string(),
                path => format!("{}: {}", &path[1..], fault.masked()),
            });
        Err(faults.collect::<Vec<_>>().join("; "))
    }
}
