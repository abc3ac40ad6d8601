//! The three permission presets.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;
use ts_rs::TS;

/// How much an agent may do without asking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, TS)]
#[serde(rename_all = "kebab-case")]
#[ts(rename = "PermissionPreset")]
pub enum Preset {
    #[default]
    ReadOnly,
    WorkspaceWrite,
    DangerFullAccess,
}

impl Preset {
    pub const ALL: [Self; 3] = [Self::ReadOnly, Self::WorkspaceWrite, Self::DangerFullAccess];

    pub fn is_restricted(self) -> bool {
        self != Self::DangerFullAccess
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "read-only",
            Self::WorkspaceWrite => "workspace-write",
            Self::DangerFullAccess => "danger-full-access",
        }
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Preset {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = Value::deserialize(deserializer)?;
        Self::ALL.into_iter().find(|preset| given == preset.name()).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            de::Error::custom(format!("Invalid permission preset {given}; use one of {names}"))
        })
    }
}
