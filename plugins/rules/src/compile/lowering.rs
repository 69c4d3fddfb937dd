//! Turns the parser's tree into an [`Expression`].

use std::collections::BTreeMap;

use brokerguard_sdk::Loading;
use promql_parser::parser::{
    self, AggregateExpr, BinaryExpr, Expr, LabelModifier, VectorMatchCardinality, token,
    value::ValueType,
};

use super::{
    file::WrittenRule,
    refusal::{MAX_DEPTH, MAX_TOKENS, Refusal},
    scan::scan,
};
use crate::expression::{
    Aggregator, Arithmetic, Binary, Comparison, Expression, Grouping, Operator, Pairing,
};

pub(super) type Lowered = Result<Expression, Refusal>;

/// Other exporters end a name in their own ways, and a rule often lists each spelling.
const ENDINGS: [&str; 4] = ["_total", "_count", "_value", "persec"];

/// What is the same for every rule.
pub(super) struct Surroundings<'a> {
    pub loading: &'a dyn Loading,
    pub labels: &'a BTreeMap<String, String>,
    pub recordings: Vec<&'a WrittenRule>,
}

/// It works on one alert, and on the recording rules that the alert uses.
pub(super) struct Lowering<'a> {
    pub surroundings: &'a Surroundings<'a>,
    pub warnings: Vec<String>,
    /// These two belong to the text that is being lowered.
    pub source: String,
    pub patterns: Vec<String>,
    /// The label keys of each series so far, if they are known.
    pub keys: Vec<Option<Vec<String>>>,
    depth: usize,
    nodes: usize,
}

impl<'a> Lowering<'a> {
    pub(super) fn new(surroundings: &'a Surroundings<'a>) -> Self {
        let (warnings, source, patterns, keys) = Default::default();
        Self { surroundings, warnings, source, patterns, keys, depth: 0, nodes: 0 }
    }

    pub(super) fn alert(&mut self, text: &str) -> Lowered {
        self.text(text, &[ValueType::Vector])
    }

    pub(super) fn text(&mut self, text: &str, allowed: &[ValueType]) -> Lowered {
        let scanned = scan(text)?;
        let parsed = parser::parse(&scanned.text).map_err(Refusal::Syntax)?;
        if !allowed.contains(&parsed.value_type()) {
            return Err(Refusal::NotAVector);
        }
        let outer_source = std::mem::replace(&mut self.source, scanned.text);
        let outer_patterns = std::mem::replace(&mut self.patterns, scanned.patterns);
        let lowered = self.lower(&parsed);
        (self.source, self.patterns) = (outer_source, outer_patterns);
        lowered
    }

    pub(super) fn lower(&mut self, expr: &Expr) -> Lowered {
        self.nodes += 1;
        if self.depth >= MAX_DEPTH {
            return Err(Refusal::TooDeep);
        } else if self.nodes > MAX_TOKENS {
            return Err(Refusal::TooLarge);
        }
        self.depth += 1;
        let lowered = match expr {
            Expr::NumberLiteral(number) => Ok(Expression::Number(number.val)),
            Expr::Paren(inner) => self.lower(&inner.expr),
            Expr::Unary(inner) => self.lower(&inner.expr).map(negated),
            Expr::VectorSelector(selector) => self.instant(selector),
            Expr::Call(call) => self.call(call),
            Expr::Aggregate(aggregate) => self.aggregate(aggregate),
            Expr::Binary(binary) => self.binary(binary),
            other => Err(Refusal::Unsupported(format!("`{other}`"))),
        };
        self.depth -= 1;
        lowered
    }

    pub(super) fn constant(
        &mut self,
        expr: Option<&Expr>,
        user: &'static str,
    ) -> Result<f64, Refusal> {
        match expr.map(|expr| self.lower(expr)).transpose()? {
            Some(Expression::Number(number)) => Ok(number),
            _ => Err(Refusal::NotConstant(user)),
        }
    }

    pub(super) fn quantile(&mut self, expr: Option<&Expr>) -> Result<Aggregator, Refusal> {
        let share = self.constant(expr, "a quantile")?;
        (0.0..=1.0).contains(&share).then_some(Aggregator::Quantile(share)).ok_or(Refusal::Quantile)
    }

    fn aggregate(
        &mut self,
        AggregateExpr { op, expr, param, modifier }: &AggregateExpr,
    ) -> Lowered {
        let parameter = param.as_deref();
        let aggregator = match op.id() {
            token::T_SUM => Aggregator::Sum,
            token::T_AVG => Aggregator::Average,
            token::T_MIN => Aggregator::Min,
            token::T_MAX => Aggregator::Max,
            token::T_COUNT => Aggregator::Count,
            token::T_GROUP => Aggregator::Group,
            token::T_STDDEV => Aggregator::Deviation,
            token::T_STDVAR => Aggregator::Variance,
            token::T_QUANTILE => self.quantile(parameter)?,
            token::T_TOPK => Aggregator::Top(self.constant(parameter, "topk")? as usize),
            token::T_BOTTOMK => Aggregator::Bottom(self.constant(parameter, "bottomk")? as usize),
            _ => return Err(Refusal::Unsupported(format!("`{op}`"))),
        };
        let grouping = modifier.as_ref().map_or(Ok(Grouping::Only(Vec::new())), grouping)?;
        Ok(Expression::Aggregate(aggregator, grouping, self.lower(expr)?.into()))
    }

    fn binary(&mut self, BinaryExpr { op, lhs, rhs, modifier }: &BinaryExpr) -> Lowered {
        let modifier = modifier.clone().unwrap_or_default();
        let compare = if modifier.return_bool { Operator::Test } else { Operator::Filter };
        let operator = match op.id() {
            token::T_ADD => Operator::Arithmetic(Arithmetic::Add),
            token::T_SUB => Operator::Arithmetic(Arithmetic::Subtract),
            token::T_MUL => Operator::Arithmetic(Arithmetic::Multiply),
            token::T_DIV => Operator::Arithmetic(Arithmetic::Divide),
            token::T_MOD => Operator::Arithmetic(Arithmetic::Modulo),
            token::T_POW => Operator::Arithmetic(Arithmetic::Power),
            token::T_EQLC => compare(Comparison::Equal),
            token::T_NEQ => compare(Comparison::NotEqual),
            token::T_GTR => compare(Comparison::Above),
            token::T_GTE => compare(Comparison::AtLeast),
            token::T_LSS => compare(Comparison::Below),
            token::T_LTE => compare(Comparison::AtMost),
            token::T_LAND => Operator::And,
            token::T_LOR => Operator::Or,
            token::T_LUNLESS => Operator::Unless,
            _ => return Err(Refusal::Unsupported(format!("`{op}`"))),
        };
        if modifier.fill_values.lhs.or(modifier.fill_values.rhs).is_some() {
            return Err(Refusal::Unsupported("`fill`".into()));
        }
        let pairing = match modifier.card {
            _ if rhs.value_type() == ValueType::Scalar => Pairing::ScalarOnRight,
            _ if lhs.value_type() == ValueType::Scalar => Pairing::ScalarOnLeft,
            VectorMatchCardinality::ManyToOne(taken) => Pairing::ManyToOne(taken.labels),
            VectorMatchCardinality::OneToMany(taken) => Pairing::OneToMany(taken.labels),
            _ => Pairing::OneToOne,
        };
        let grouping =
            modifier.matching.as_ref().map_or(Ok(Grouping::AllBut(Vec::new())), grouping)?;
        // A mere default, as in `or vector(0)`, would pass for a measured value.
        let may_stand_alone =
            |known: &Expression| operator == Operator::Or && !known.selectors().is_empty();
        let (left, right) = match (self.lower(lhs), self.lower(rhs)) {
            (Err(Refusal::UnknownSeries(name, _)), Ok(known)) if may_stand_alone(&known) => {
                (self.left_out(&name, rhs), known)
            }
            (Ok(known), Err(Refusal::UnknownSeries(name, _))) if may_stand_alone(&known) => {
                (known, self.left_out(&name, lhs))
            }
            (left, right) => (left?, right?),
        };
        Ok(match (left, operator, right) {
            (Expression::Number(a), Operator::Arithmetic(it), Expression::Number(b)) => {
                Expression::Number(it.apply(a, b))
            }
            (left, _, right) => {
                Expression::Binary(Binary { operator, left, right, pairing, grouping }.into())
            }
        })
    }

    /// Takes the place of one side of `or`.
    fn left_out(&mut self, unknown: &str, other_side: &Expr) -> Expression {
        if !words(&other_side.to_string()).any(|word| stem(word) == stem(unknown)) {
            self.warnings.push(format!("reads {unknown}, which the agent does not have. So that side of its `or` is always empty."));
        }
        Expression::Nothing
    }
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

fn stem(name: &str) -> &str {
    ENDINGS.iter().fold(name, |name, ending| name.strip_suffix(ending).unwrap_or(name))
}

fn negated(expression: Expression) -> Expression {
    match expression {
        Expression::Number(number) => Expression::Number(-number),
        left => Expression::Binary(Box::new(Binary {
            operator: Operator::Arithmetic(Arithmetic::Multiply),
            left,
            right: Expression::Number(-1.0),
            pairing: Pairing::ScalarOnRight,
            grouping: Grouping::AllBut(Vec::new()),
        })),
    }
}

fn grouping(modifier: &LabelModifier) -> Result<Grouping, Refusal> {
    let keys = modifier.labels().labels.clone();
    if modifier.is_include() && keys.iter().any(|key| key == "__name__") {
        return Err(Refusal::Unsupported("grouping by `__name__`".into()));
    }
    Ok(if modifier.is_include() { Grouping::Only(keys) } else { Grouping::AllBut(keys) })
}
