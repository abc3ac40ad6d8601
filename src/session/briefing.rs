//! What a session learns from files as it opens: instructions, memory and skills.

use std::{path::Path, sync::Arc};

use serde::Serialize;
use ts_rs::TS;

use super::{Session, SessionOptions};
use crate::{
    context::{
        SystemPrompt, instructions,
        load::{Loader, Skipped},
        skills::{self, ReadSkill, Search, Skill},
    },
    error::{Error, Result},
    permission::Permissions,
    tool::CheckedTool,
};

/// The skills that were found, and the files that were left out.
#[derive(Default, Serialize, TS)]
pub struct Briefing {
    pub skills: Vec<Skill>,
    pub skipped: Vec<Skipped>,
}

impl Briefing {
    /// Reads the files that `options` call for, and adds their sections to `prompt`.
    pub fn gather(
        options: &SessionOptions,
        permissions: &Permissions,
        agent_dir: &Path,
        prompt: &mut SystemPrompt,
    ) -> Result<Self> {
        let loader = &mut Loader::new(&permissions.policy, permissions.preset());
        let files = if options.no_context_files == Some(true) { Vec::new() } else { instructions::discover(loader)? };
        let memory = if options.memory == Some(false) { None } else { instructions::memory(loader)? };
        let known: Vec<_> = files.iter().map(|file| file.text.as_str()).collect();
        let search = Search { agent_dir, sources: options.skill_sources.as_deref(), known: &known };
        let skills = if options.skills == Some(true) { search.run(loader) } else { Vec::new() };
        // Only now, so that no grant vouches for the link of a later file.
        skills.iter().for_each(|skill| skill.grant(&permissions.policy));
        let briefing = Self { skills, skipped: loader.skipped() };
        // Memory changes most often, so it comes last, where it costs least of the provider's cache.
        let index = briefing.offered().map(|skills| skills::index(&skills));
        files.iter().map(|file| file.section()).chain(index).chain(memory).for_each(|text| prompt.add_section(text));
        Ok(briefing)
    }

    /// `read_skill`, if there is anything for it to read.
    pub fn tool(&self) -> Option<Arc<CheckedTool>> {
        self.offered().map(|skills| CheckedTool::new(Arc::new(ReadSkill(skills))))
    }

    fn offered(&self) -> Option<Vec<Skill>> {
        let skills: Vec<_> = self.skills.iter().filter(|skill| !skill.manual).cloned().collect();
        (!skills.is_empty()).then_some(skills)
    }
}

impl Session {
    /// The text that gives the model the skills that a prompt names.
    pub(super) async fn skills_note(&self, names: &[String]) -> Result<Option<String>> {
        if !names.is_empty() && self.options.skills != Some(true) {
            return Err(Error::invalid("Invalid skills: this session has none. Create it with skills: true."));
        }
        let mut texts = Vec::new();
        for name in names {
            let skill = skills::find(self.briefing.skills.iter(), name);
            let skill = skill.map_err(|problem| Error::invalid(format!("Invalid skills: {problem}")))?;
            let text = skill.load(&self.permissions).await?;
            if !texts.contains(&text) {
                texts.push(text);
            }
        }
        Ok((!texts.is_empty()).then(|| format!("Follow these skills for this task.\n\n{}", texts.join("\n\n"))))
    }
}
