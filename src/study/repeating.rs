//! Studies that are made from a baseline: to measure its cases again, or with its settings.

use super::definition::Study;
use super::engine_options;
use crate::protocol::{EngineKind, Settings};
use crate::results::{Aspect, Case, Weights};
use crate::settings::{SETTINGS, Setting, speculation};
use crate::support::files;
use crate::support::lists::{grouped, unique};
use anyhow::{Result, ensure};
use std::path::Path;

impl Study {
    /// Whether the study names no model, backend or prompt.
    pub fn names_no_case(&self) -> bool {
        self.models.is_empty() && self.backends.is_empty() && self.prompts.is_empty()
    }

    /// This study, with everything that it does not set taken from how `cases` were measured.
    ///
    /// A study that names cases of its own keeps its defaults for what is to be compared `across`.
    pub fn repeating(&self, cases: &[&Case], across: &[Aspect]) -> Result<Self> {
        let cases: Vec<&Case> = cases.iter().copied().filter(|case| !case.is_imported()).collect();
        let mut study = self.clone();
        let may_take = |aspect: Aspect| {
            self.names_no_case() || !across.iter().any(|across| across.excuses(aspect))
        };
        if self.models.is_empty() {
            let name =
                |case: &&Case| case.model.requested_name.clone().unwrap_or(case.model.name.clone());
            study.models = unique(cases.iter().map(name));
        }
        study.synthetic |= (self.models.is_empty() || may_take(Aspect::Weights))
            && cases.iter().any(|case| case.model.weights == Weights::Synthetic);
        let own_projectors = cases
            .iter()
            .filter_map(|case| case.projector.as_ref())
            .filter(|projector| projector.weights == Weights::File);
        if let [name] = unique(own_projectors.map(|projector| &projector.name))[..]
            && self.models.is_empty()
        {
            study.projector.get_or_insert(name.clone());
        }
        if self.backends.is_empty() {
            let backends = cases.iter().map(|case| self.backend_of(case));
            study.backends = unique(backends.collect::<Result<Vec<_>>>()?);
        }
        if self.prompts.is_empty() || !across.contains(&Aspect::Prompt) {
            study.repeat_workloads(&cases);
        }
        // The default context differs by prompt, so a context that all cases share is safe to repeat.
        if let [context] = unique(cases.iter().filter_map(|case| case.backend.context))[..]
            && !study.repeated.is_empty()
            && may_take(Aspect::Context)
        {
            study.context = self.context.or(Some(context));
        }
        for setting in SETTINGS.iter().filter(|setting| may_take(Aspect::of_setting(setting))) {
            study.repeat_setting(setting, &cases);
        }
        let has_worker = self.programs.worker.is_some() || self.programs.via.is_some();
        study.programs.in_process |= !has_worker
            && may_take(Aspect::Settings)
            && cases.iter().any(|case| case.backend.runtime.in_process);
        Ok(study)
    }

    /// This study, with each setting that `other` gives replacing its own. Engine options are
    /// replaced key by key.
    pub fn with_settings_of(&self, other: &Self) -> Self {
        let mut study = self.clone();
        for (flag, values) in other.sweeps.clone() {
            let own = study.sweeps.remove(&flag).filter(|_| flag == engine_options::FLAG);
            study.sweeps.insert(flag, engine_options::or(values, own.unwrap_or_default()));
        }
        study
    }

    /// The user's own worker is named by `--worker`, and `--backend` gives only its device.
    fn backend_of(&self, case: &Case) -> Result<String> {
        if self.programs.worker.is_some() {
            return Ok(case.backend.device.to_string());
        }
        ensure!(
            case.backend.engine.name() != "worker",
            "it was measured with a worker of your own, whose command a result does not hold; give --worker again"
        );
        ensure!(
            !case.backend.runtime.in_process
                || !matches!(case.backend.engine, EngineKind::Other(_)),
            "it was measured with {}, an engine inside an app; measure again in that app, and judge both files with `bench compare`",
            case.backend.engine
        );
        Ok(match case.backend.engine {
            // `--url` gives the rest of its name.
            EngineKind::Server => EngineKind::Server.to_string(),
            _ => case.backend.name.clone(),
        })
    }

    /// Repeats the stored workloads that `prompts` select. If a prompt matches no stored case,
    /// nothing is repeated.
    fn repeat_workloads(&mut self, cases: &[&Case]) {
        let typed = super::lists::split("--prompt", &self.prompts, "").unwrap_or_default();
        let names: Vec<String> =
            typed.iter().map(|typed| files::name_of(Path::new(typed))).collect();
        let name_of = |case: &Case| case.workload.prompt.typed(case.workload.output_tokens);
        let is_known = |name: &String| cases.iter().any(|case| name_of(case) == *name);
        if names.iter().all(is_known) && unique(&names).len() == names.len() {
            // Paths alone only say where the files are, and leave no other prompt out.
            let are_paths = cases.iter().all(|case| {
                case.workload.prompt.file().is_some() || !names.contains(&name_of(case))
            });
            let wanted = cases.iter().filter(|case| are_paths || names.contains(&name_of(case)));
            self.repeated = unique(wanted.map(|case| case.workload.clone()));
        }
    }

    fn repeat_setting(&mut self, setting: &Setting, cases: &[&Case]) {
        let alone =
            |case: &&Case| case.backend.requested.filtered(|other| other.flag == setting.flag);
        let given = self.sweeps.get(setting.flag).cloned().unwrap_or_default();
        let values = if setting.flag == engine_options::FLAG {
            engine_options::with_stored(given, cases)
        } else if given.is_empty() {
            // A backend that has the setting in only some of its cases was also run with its default.
            let could_have_it = |case: &&Case| {
                setting.flag != speculation::LENGTH_FLAG
                    || case.backend.requested.speculate.is_some()
            };
            let cases = cases.iter().copied().filter(could_have_it);
            let by_backend = grouped(cases, |case| &case.backend.name).into_iter();
            let values = by_backend.map(|(_, cases)| cases.iter().map(alone).collect::<Vec<_>>());
            unique(
                values
                    .filter(|values| values.iter().any(|value| *value != Settings::default()))
                    .flatten(),
            )
        } else {
            given
        };
        if !values.is_empty() {
            self.sweeps.insert(setting.flag.to_owned(), values);
        }
    }
}
