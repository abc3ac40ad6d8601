//! `web_search`, on Brave's Web Search API.

use reqwest::header::{self, HeaderValue};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::{Web, html, read_body, setting_url, unreachable, untrusted};
use crate::{
    error::{Error, Result},
    event::ToolOutput,
    message::ToolSpec,
    provider::http,
    tool::{Arguments, Effects, Plan, Tool, ToolContext, limit, spec, typed},
};

const ENDPOINT: &str = "https://api.search.brave.com/res/v1/web/search";
const DEFAULT_COUNT: usize = 5;
/// The longest title, URL or snippet. At this size, twenty results fit in one tool result.
const FIELD_BYTES: usize = 800;

pub struct Search {
    web: Web,
    key: HeaderValue,
    endpoint: Url,
}

#[derive(Deserialize)]
struct Input {
    query: String,
    count: Option<usize>,
}

#[derive(Deserialize)]
struct Answer {
    web: Option<Hits>,
}

#[derive(Deserialize)]
struct Hits {
    results: Vec<Hit>,
}

#[derive(Deserialize)]
struct Hit {
    title: String,
    url: String,
    description: Option<String>,
}

impl Search {
    pub fn new(web: Web, key: &str, endpoint: Option<&str>) -> Result<Self> {
        let mut key = HeaderValue::from_str(key)
            .map_err(|_| Error::invalid("Invalid braveApiKey: it has a character that no key has."))?;
        key.set_sensitive(true);
        Ok(Self { web, key, endpoint: setting_url("searchUrl", endpoint.unwrap_or(ENDPOINT))? })
    }

    async fn ask(&self, query: &str, count: usize) -> Result<Vec<Hit>> {
        let request = http::client(&self.web.env, &self.endpoint).await?.get(self.endpoint.clone());
        let request = request.query(&[("q", query), ("count", &count.to_string())]);
        let request = request.header(header::ACCEPT, "application/json").header("x-subscription-token", &self.key);
        let response = request.send().await.map_err(|error| unreachable(&self.endpoint, &error))?;
        let advice = match response.status().as_u16() {
            200 => {
                let answer: Answer = serde_json::from_slice(&read_body(response).await?.0)
                    .map_err(|_| Error::tool("The search service's answer is not in the form of Brave's API."))?;
                return Ok(answer.web.map(|hits| hits.results).unwrap_or_default());
            }
            401 | 403 => "Tell the user to check the Brave key.",
            422 => "Shorten the query; if that fails too, tell the user to check the Brave key.",
            429 => "Its rate limit or quota is used up.",
            _ => "Try again later.",
        };
        Err(Error::tool(format!("The search failed with HTTP {}. {advice}", response.status().as_u16())))
    }

    fn describe(&self, number: usize, Hit { title, url, description }: &Hit) -> String {
        let short = |text: &str| limit::head(text, 1, FIELD_BYTES).trim().to_owned();
        // Titles and snippets come as HTML.
        let plain = |text: &str| short(&html::to_markdown(&short(text), &self.endpoint).0);
        format!("{number}. {}\n{}\n{}", plain(title), short(url), plain(description.as_deref().unwrap_or_default()))
    }
}

impl Tool for Search {
    fn spec(&self) -> ToolSpec {
        let properties = json!({
            "query": { "type": "string", "minLength": 1 },
            "count": { "type": "integer", "minimum": 1, "maximum": 20, "description": "Default 5" },
        });
        spec("web_search", "Search the web, and get titles, URLs and snippets.", properties, &["query"])
    }

    fn effects(&self) -> Effects {
        Effects::READ_ONLY
    }

    async fn plan<'a>(&'a self, arguments: Arguments, context: &'a ToolContext) -> Result<Plan<'a>> {
        let Input { query, count } = typed(arguments)?;
        let count = count.unwrap_or(DEFAULT_COUNT);
        Ok(Plan::new([], async move {
            let mut left = self.web.timeout;
            let hits = self.web.within_limits(context, &mut left, self.ask(&query, count)).await?;
            if hits.is_empty() {
                return Ok(ToolOutput::text("No results."));
            }
            let listed: Vec<_> = (1..=count).zip(&hits).map(|(number, hit)| self.describe(number, hit)).collect();
            Ok(ToolOutput::text(untrusted("a web search", &listed.join("\n\n"))))
        }))
    }
}
