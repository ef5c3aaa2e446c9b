#include "StaticPlan.h"

#include <algorithm>

namespace cg::runtime {

using plan::gridExpressionBit;

StaticBindings::StaticBindings(const Plan &plan, Sizes sizes)
    : list(plan.info.bindings, plan.info.bindings + plan.info.binding_count) {
  std::vector<int64_t> values = plan.symbols.evaluate(sizes);
  for (size_t number = 0; number < list.size(); ++number) {
    if (list[number].size != varyingBytes)
      continue;
    // Moving a type leaves its numbers where they are.
    plan::TensorTypeT &type = types.emplace_back(*plan.table.bindings[number]->type);
    for (std::vector<int64_t> *numbers : {&type.shape, &type.strides})
      for (int64_t &each : *numbers)
        each = substitute(each, values);
    std::optional<size_t> bytes = getSpanBytes(type);
    if (!bytes)
      throw plan.symbols.rejectAsTooLarge(sizes);
    list[number].type.shape = type.shape.data();
    list[number].type.strides = type.strides.data();
    list[number].size = *bytes;
  }
}

StaticPlan::StaticPlan(const Plan &plan)
    : source(plan), table(plan.isSymbolic() ? copy : plan.table),
      bindings(plan.info.bindings, plan.info.binding_count) {
  if (!plan.isSymbolic())
    return;
  copy.device_constants_size = plan.table.device_constants_size;
  copy.host_constants_size = plan.table.host_constants_size;
  copy.weights_size = plan.table.weights_size;
  copy.state_size = plan.table.state_size;
  varies(static_cast<int64_t>(plan.table.device_pool_size));
  varies(static_cast<int64_t>(plan.table.host_pool_size));
  for (size_t number = 0; number < plan.table.bindings.size(); ++number)
    note(*copy.bindings.emplace_back(plan.packed->bindings()->Get(number)->UnPack())->type);
  for (size_t number = 0; number < plan.table.steps.size(); ++number) {
    plan::ActionUnion &action =
        copy.steps.emplace_back(plan.packed->steps()->Get(number)->UnPack())->action;
    if (plan::GraphT *graph = action.AsGraph()) {
      note(*graph);
    } else if (plan::TransferT *transfer = action.AsTransfer()) {
      note(*transfer->source);
      note(*transfer->target);
    } else if (plan::ForeignT *call = action.AsForeign()) {
      for (plan::Buffer &operand : call->operands)
        note(operand);
    }
  }
}

bool StaticPlan::varies(int64_t number) const {
  requireValid(number >= 0 ||
                   static_cast<size_t>(number & INT64_MAX) < source.symbols.expressions.size(),
               "expression number");
  return number < 0;
}

void StaticPlan::note(std::vector<int64_t> &values) {
  for (int64_t &value : values)
    if (varies(value))
      numbers.push_back({&value, value});
}

void StaticPlan::note(plan::TensorTypeT &type) {
  note(type.shape);
  note(type.strides);
}

void StaticPlan::note(plan::Buffer &buffer) {
  bool moves = varies(static_cast<int64_t>(buffer.offset()));
  if (varies(static_cast<int64_t>(buffer.size())) || moves)
    buffers.push_back({&buffer, buffer});
}

void StaticPlan::note(plan::GraphT &graph) {
  for (const auto &node : graph.nodes)
    note(node->command);
}

void StaticPlan::note(plan::CommandUnion &command) {
  if (plan::LaunchT *launch = command.AsLaunch()) {
    if (uint32_t blocks = launch->grid->x();
        blocks >= gridExpressionBit && varies(varying(blocks - gridExpressionBit)))
      grids.push_back({launch->grid.get(), *launch->grid});
    for (const auto &argument : launch->arguments)
      note(*argument->buffer);
    note(launch->sizes);
  } else if (plan::CopyT *move = command.AsCopy()) {
    note(*move->source);
    note(*move->target);
  } else if (plan::FillT *fill = command.AsFill()) {
    note(*fill->target);
  } else if (plan::LibraryT *library = command.AsLibrary()) {
    for (const auto &operand : library->operands) {
      note(*operand->buffer);
      note(*operand->type);
    }
    if (library->workspace)
      note(*library->workspace);
  } else if (plan::ConditionalT *conditional = command.AsConditional()) {
    note(*conditional->condition);
    for (const auto &body : conditional->bodies)
      note(*body);
  } else if (plan::ForeignT *call = command.AsForeign()) {
    for (plan::Buffer &operand : call->operands)
      note(operand);
  }
}

void StaticPlan::resize(Sizes sizes) {
  std::vector<int64_t> values = source.symbols.evaluate(sizes);
  if (!source.isSymbolic())
    return;
  bindings = sizedBindings.emplace(source, sizes).list;
  auto getBytes = [&](uint64_t number) {
    int64_t bytes = substitute(static_cast<int64_t>(number), values);
    if (bytes > maxSpan)
      throw source.symbols.rejectAsTooLarge(sizes);
    return static_cast<uint64_t>(bytes);
  };
  copy.device_pool_size = getBytes(source.table.device_pool_size);
  copy.host_pool_size = getBytes(source.table.host_pool_size);
  for (auto [place, number] : numbers)
    *place = substitute(number, values);
  // An empty slice may start past the end of an empty tensor.
  for (auto [place, buffer] : buffers) {
    uint64_t size = getBytes(buffer.size());
    *place = {buffer.base(), size == 0 ? 0 : getBytes(buffer.offset()), size};
  }
  for (auto [place, grid] : grids)
    *place = {toGridSize(values[grid.x() - gridExpressionBit], source.symbols, sizes), grid.y(),
              grid.z()};
  try {
    requireValid(std::max(copy.device_pool_size, copy.host_pool_size) <= maxSpan, "pool size");
    validate(copy, source.table.kernels.size());
  } catch (const Error &error) {
    throw Error(error.status, error.what(), " when ", source.symbols.describe(sizes));
  }
}

} // namespace cg::runtime
