#include "Expressions.h"

using namespace mlir;

namespace cg {

Expressions::Expressions(plan::PlanT &table, Operation *function) : table(table) {
  for (Size symbol : getSymbols(function))
    addSymbol(symbol);
  for (Guard guard : getGuards(function))
    table.guards.push_back(std::make_unique<plan::GuardT>(
        plan::GuardT{.expression = add(guard.holds), .rule = guard.rule.str()}));
}

std::vector<int64_t> Expressions::encode(ArrayRef<Size> sizes) {
  std::vector<int64_t> words;
  for (Size size : sizes)
    words.push_back(encode<int64_t>(size));
  return words;
}

size_t Expressions::addSymbol(Size symbol) {
  auto [entry, isNew] = symbols.try_emplace(symbol, table.symbols.size());
  if (isNew)
    table.symbols.push_back(
        std::make_unique<plan::SymbolT>(plan::SymbolT{.name = symbol.getName().str(),
                                                      .min = symbol.min(),
                                                      .max = symbol.max(),
                                                      .hint = symbol.hint()}));
  return entry->second;
}

void Expressions::noteInput(size_t binding, ArrayRef<Size> shape) {
  for (auto [dimension, size] : llvm::enumerate(shape))
    for (Size symbol : findSymbols(size)) {
      auto [factor, offset] = divideForms(size, symbol);
      size_t number = addSymbol(symbol);
      plan::SymbolT &described = *table.symbols[number];
      if (described.binding >= 0 || !areConstant({factor, offset}) || factor.hint() < 1)
        continue;
      described.binding = static_cast<int32_t>(binding);
      described.dimension = dimension;
      described.factor = factor.hint();
      described.offset = offset.hint();
    }
}

uint32_t Expressions::add(plan::Operator op, int64_t lhs, int64_t rhs) {
  auto [entry, isNew] = operations.try_emplace({op, lhs, rhs}, table.expressions.size());
  if (isNew)
    table.expressions.emplace_back(op, lhs, rhs);
  return entry->second;
}

uint32_t Expressions::add(Size size) {
  using enum plan::Operator;
  if (size.isConstant())
    return add(Constant, size.hint());
  if (auto found = numbers.find(size); found != numbers.end())
    return found->second;
  auto combine = [&](plan::Operator op) {
    uint32_t total = add(size.getOperands().front());
    for (Size operand : size.getOperands().drop_front())
      total = add(op, total, add(operand));
    return total;
  };
  uint32_t number = 0;
  switch (size.getKind()) {
  case Size::Kind::Product:
    number = combine(Multiply);
    break;
  case Size::Kind::Sum:
    number = combine(Add);
    break;
  case Size::Kind::Quotient:
    number = combine(FloorDivide);
    break;
  case Size::Kind::Minimum:
    number = combine(Minimum);
    break;
  case Size::Kind::Maximum:
    number = combine(Maximum);
    break;
  case Size::Kind::Reciprocal:
    number = add(Reciprocal, add(size.getOperands().front()));
    break;
  default:
    number = add(Symbol, static_cast<int64_t>(addSymbol(size)));
  }
  return numbers[size] = number;
}

} // namespace cg
