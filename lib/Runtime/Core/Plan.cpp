#include "Plan.h"
#include "StaticPlan.h"

#include <algorithm>

namespace cg::runtime {

Plan::Plan(const plan::FileContents::Entry &entry)
    : packed(entry.table), deviceConstants(entry.deviceConstants),
      hostConstants(entry.hostConstants) {
  packed->UnPackTo(&table);
  table.other_entries.clear();
  describeSymbols();
  describeBindings();
  validateAtHints();
  describeSteps();
}

void Plan::describeSymbols() {
  static_assert(static_cast<int>(Operator::Reciprocal) == static_cast<int>(plan::Operator::MAX));
  validateSymbols(table);
  for (const auto &symbol : table.symbols)
    symbols.list.push_back({symbol->name.c_str(), symbol->min, symbol->max, symbol->hint,
                            symbol->binding, symbol->dimension, symbol->factor, symbol->offset});
  for (const plan::Expression &each : table.expressions)
    symbols.expressions.push_back({static_cast<Operator>(each.op()), each.lhs(), each.rhs()});
  for (const auto &guard : table.guards)
    symbols.guards.push_back({guard->expression, guard->rule});
  for (const auto &binding : table.bindings)
    symbols.shapes.push_back(binding->type->shape);
  info.symbol_count = symbols.list.size();
  info.symbols = symbols.list.data();
}

void Plan::describeBindings() {
  declaredTypes.reserve(table.bindings.size());
  for (const auto &binding : table.bindings) {
    requireValid(binding->role <= plan::Role::MAX &&
                     binding->type->element <= plan::ElementType::MAX,
                 "binding");
    plan::TensorTypeT &type = declaredTypes.emplace_back(*binding->type);
    bool varies = false;
    for (std::vector<int64_t> *numbers : {&type.shape, &type.strides})
      for (int64_t &number : *numbers) {
        varies |= number < 0;
        number = std::max<int64_t>(number, -1);
      }
    bindings.push_back({{static_cast<cg_element>(type.element), type.shape.size(),
                         type.shape.data(), type.strides.data()},
                        static_cast<cg_role>(binding->role),
                        binding->space == plan::Space::Host,
                        binding->alignment,
                        varies ? varyingBytes : getSpanBytes(type).value_or(0)});
  }
  info.binding_count = bindings.size();
  info.bindings = bindings.data();
}

/// That also checks the structure, which is the same at all sizes.
void Plan::validateAtHints() const {
  if (!isSymbolic())
    return validate(table, table.kernels.size());
  std::vector<int64_t> hints(symbols.list.size());
  std::ranges::transform(symbols.list, hints.begin(), &cg_symbol::hint);
  try {
    StaticPlan(*this).resize(hints);
  } catch (const Error &error) {
    if (error.status == CG_INVALID_PLAN)
      throw;
    throw Error(CG_INVALID_PLAN, "the plan does not serve its own hints: ", error.what());
  }
}

std::vector<int64_t> Plan::inferSizes(std::span<const cg_tensor_type> types,
                                      bool hasOutputs) const {
  auto isGiven = [&](const cg_binding &each) { return hasOutputs || each.role != CG_OUTPUT; };
  if (size_t count = std::ranges::count_if(bindings, isGiven); count != types.size())
    throw Error(CG_INVALID_ARGUMENT, "the plan takes ", count, hasOutputs ? " tensors" : " inputs",
                ", not ", types.size());
  std::vector<std::optional<Shape>> shapes(bindings.size());
  auto type = types.begin();
  for (size_t number = 0; number < bindings.size(); ++number) {
    if (!isGiven(bindings[number]))
      continue;
    if (type->rank > 0 && !type->shape)
      throw Error(CG_INVALID_ARGUMENT, "tensor ", number, " lacks a shape");
    shapes[number].emplace(type->shape, type->rank);
    ++type;
  }
  return symbols.infer(shapes);
}

void Plan::describeSteps() {
  info.pool_size =
      plan::isExpression(table.device_pool_size) ? varyingBytes : table.device_pool_size;
  info.constants_size = table.device_constants_size + table.weights_size + table.state_size;
  info.name = table.name.c_str();
  info.chip = table.chip.c_str();
  for (const auto &kernel : table.kernels)
    kernelNames.push_back(kernel->name.c_str());
  info.kernel_count = kernelNames.size();
  info.kernel_names = kernelNames.data();
  info.signature = table.signature.c_str();
  info.graph_count = std::ranges::count_if(table.steps, [](const auto &step) {
    return step->action.AsGraph() && step->action.AsGraph()->space == plan::Space::Device;
  });
  walk(table, plan::Space::Device, [&](const plan::NodeT &node) {
    ++info.node_count;
    if (const plan::LibraryT *library = node.command.AsLibrary())
      ++(library->routine.AsMatmul() ? info.cublas_node_count : info.cudnn_node_count);
  });
}

} // namespace cg::runtime
