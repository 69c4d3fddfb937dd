//! Lowers the calls of functions. The parser has checked the number and the types of their arguments.

use promql_parser::{
    label::MatchOp,
    parser::{Call, Expr},
};

use super::{
    lowering::{Lowered, Lowering},
    refusal::Refusal,
    scan::check_pattern,
};
use crate::expression::{Aggregator, Expression, Math, RangeFunction, Relabel};

impl Lowering<'_> {
    pub(super) fn call(&mut self, Call { func, args }: &Call) -> Lowered {
        let arguments =
            Vec::from_iter(args.args.iter().map(|argument| without_parentheses(argument)));
        let (name, argument) = (func.name, |place: usize| arguments.get(place).copied());
        if let Some(Expr::MatrixSelector(range)) =
            arguments.iter().find(|it| matches!(it, Expr::MatrixSelector(_)))
        {
            let function = self.range_function(name, &arguments)?;
            let selected = self.range(range, function)?;
            let is_absent = name == "absent_over_time";
            return Ok(if is_absent { absent(selected, argument(0)) } else { selected });
        }
        let mut first = || argument(0).map_or(Ok(Expression::Time), |first| self.lower(first));
        Ok(match name {
            "time" | "vector" | "sort" | "sort_desc" => first()?,
            "scalar" => Expression::Scalar(first()?.into()),
            "absent" => absent(first()?, argument(0)),
            "label_replace" | "label_join" => {
                Expression::Relabel(first()?.into(), relabel(name, &arguments[1..])?)
            }
            _ => {
                let function = self.math(name, &arguments)?;
                Expression::Math(
                    function,
                    argument(0).map_or(Ok(Expression::Time), |it| self.lower(it))?.into(),
                )
            }
        })
    }

    fn range_function(
        &mut self,
        name: &'static str,
        arguments: &[&Expr],
    ) -> Result<RangeFunction, Refusal> {
        Ok(match name {
            "rate" => RangeFunction::Rate,
            "increase" => RangeFunction::Increase,
            "delta" => RangeFunction::Delta,
            "irate" => RangeFunction::InstantRate,
            "idelta" => RangeFunction::InstantDelta,
            "changes" => RangeFunction::Changes,
            "resets" => RangeFunction::Resets,
            "deriv" => RangeFunction::Derivative,
            "predict_linear" => {
                RangeFunction::PredictLinear(self.constant(arguments.get(1).copied(), name)?)
            }
            "last_over_time" => RangeFunction::Last,
            "sum_over_time" => RangeFunction::Over(Aggregator::Sum),
            "avg_over_time" => RangeFunction::Over(Aggregator::Average),
            "min_over_time" => RangeFunction::Over(Aggregator::Min),
            "max_over_time" => RangeFunction::Over(Aggregator::Max),
            "count_over_time" => RangeFunction::Over(Aggregator::Count),
            "stddev_over_time" => RangeFunction::Over(Aggregator::Deviation),
            "stdvar_over_time" => RangeFunction::Over(Aggregator::Variance),
            "quantile_over_time" => RangeFunction::Over(self.quantile(arguments.first().copied())?),
            "present_over_time" | "absent_over_time" => RangeFunction::Over(Aggregator::Group),
            _ => return Err(unsupported(name)),
        })
    }

    fn math(&mut self, name: &'static str, arguments: &[&Expr]) -> Result<Math, Refusal> {
        let mut number = |place: usize| self.constant(arguments.get(place).copied(), name);
        Ok(match name {
            "abs" => Math::Abs,
            "ceil" => Math::Ceil,
            "floor" => Math::Floor,
            "round" => Math::Round(if arguments.len() > 1 { number(1)? } else { 1.0 }),
            "clamp" => Math::Clamp(number(1)?, number(2)?),
            "clamp_min" => Math::Clamp(number(1)?, f64::INFINITY),
            "clamp_max" => Math::Clamp(f64::NEG_INFINITY, number(1)?),
            "sqrt" => Math::Sqrt,
            "exp" => Math::Exp,
            "ln" => Math::Ln,
            "log2" => Math::Log2,
            "log10" => Math::Log10,
            "sgn" => Math::Sign,
            "minute" => Math::Minute,
            "hour" => Math::Hour,
            "day_of_week" => Math::DayOfWeek,
            _ => return Err(unsupported(name)),
        })
    }
}

fn unsupported(function: &str) -> Refusal {
    Refusal::Unsupported(format!("the function `{function}`"))
}

fn without_parentheses(mut expr: &Expr) -> &Expr {
    while let Expr::Paren(inner) = expr {
        expr = &inner.expr;
    }
    expr
}

/// The result has the labels that a plain selector asks for by their exact value.
fn absent(inner: Expression, written: Option<&Expr>) -> Expression {
    let matchers = match written {
        Some(Expr::VectorSelector(selector)) => &selector.matchers.matchers[..],
        Some(Expr::MatrixSelector(range)) => &range.vs.matchers.matchers,
        _ => &[],
    };
    let is_only = |key: &str| matchers.iter().filter(|other| other.name == key).count() == 1;
    let exact = matchers
        .iter()
        .filter(|it| it.op == MatchOp::Equal && it.name != "__name__" && is_only(&it.name));
    Expression::Absent(inner.into(), exact.map(|it| (it.name.clone(), it.value.clone())).collect())
}

fn relabel(function: &str, arguments: &[&Expr]) -> Result<Relabel, Refusal> {
    let texts = Vec::from_iter(arguments.iter().filter_map(|argument| match argument {
        Expr::StringLiteral(text) => Some(text.val.clone()),
        _ => None,
    }));
    if texts.iter().any(|text| text == "__name__") {
        return Err(Refusal::Unsupported(format!("`{function}` of `__name__`")));
    }
    let (target, text, sources, pattern) = match (function, &texts[..]) {
        ("label_replace", [target, text, source, pattern]) => {
            (target, text, vec![source.clone()], Some(check_pattern(pattern.clone())?))
        }
        ("label_join", [target, text, sources @ ..]) => (target, text, sources.to_vec(), None),
        _ => return Err(unsupported(function)),
    };
    Ok(Relabel { target: target.clone(), sources, pattern, text: text.clone() })
}
