//! The manual's pages, read as far as their examples and links need.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

pub(crate) const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

static PAGES: LazyLock<Vec<Page>> = LazyLock::new(|| {
    let root = Path::new(CHECKOUT);
    let mut paths = brokerguard::files::list(root, "md").unwrap();
    add_pages(&root.join("docs"), &mut paths);
    let read = |path: PathBuf| Page {
        name: path.strip_prefix(root).unwrap().display().to_string(),
        text: fs::read_to_string(&path).unwrap(),
        path,
    };
    paths.into_iter().map(read).collect()
});

fn add_pages(folder: &Path, pages: &mut Vec<PathBuf>) {
    pages.extend(brokerguard::files::list(folder, "md").unwrap());
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.is_dir()).for_each(|path| add_pages(&path, pages));
}

pub(crate) struct Page {
    /// From the checkout's root.
    pub name: String,
    pub path: PathBuf,
    text: String,
}

pub(crate) struct Block {
    pub place: String,
    pub heading: &'static str,
    pub language: &'static str,
    pub body: &'static str,
}

impl Page {
    pub(super) fn all() -> impl Iterator<Item = &'static Self> {
        PAGES.iter()
    }

    pub(crate) fn named(name: &str) -> &'static Self {
        Self::all().find(|page| page.name == name).unwrap_or_else(|| panic!("no page {name}"))
    }

    /// The first example under a heading.
    pub(crate) fn example(&'static self, heading: &str) -> &'static str {
        let block = self.blocks().into_iter().find(|block| block.heading == heading);
        block.unwrap_or_else(|| panic!("{} has no example under {heading:?}", self.name)).body
    }

    pub(super) fn blocks(&'static self) -> Vec<Block> {
        let (mut blocks, mut line, mut heading) = (Vec::new(), 1, "");
        for (index, part) in self.text.split("```").enumerate() {
            if index % 2 == 0 {
                heading = headings(part).last().unwrap_or(heading);
            } else {
                let (language, body) = part.split_once('\n').unwrap();
                blocks.push(Block {
                    place: format!("{}:{line}", self.name),
                    heading,
                    language,
                    body,
                });
            }
            line += part.matches('\n').count();
        }
        blocks
    }

    /// What lies between the blocks.
    pub(super) fn prose(&self) -> impl Iterator<Item = &str> {
        self.text.split("```").step_by(2)
    }
}

pub(super) fn examples(language: &str) -> impl Iterator<Item = Block> {
    Page::all().flat_map(Page::blocks).filter(move |block| block.language == language)
}

pub(super) fn headings(prose: &str) -> impl Iterator<Item = &str> {
    prose.lines().filter(|line| line.starts_with('#')).map(|it| it.trim_start_matches(['#', ' ']))
}

/// What stands in backticks.
pub(super) fn spans(prose: &str) -> impl Iterator<Item = &str> {
    prose.split('`').skip(1).step_by(2)
}
