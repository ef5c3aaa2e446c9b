// Joins compiled entries, and the tensors that they share, into one plan file.

#include "cg/Driver/Driver.h"
#include "cg/Driver/cg_compiler.h"
#include "cg/Support/Files.h"
#include "cg/Target/Plan.h"

using namespace llvm;
using namespace cg;

static std::unique_ptr<plan::HeldTensorT> describe(const cg_named_tensor &tensor) {
  auto held = std::make_unique<plan::HeldTensorT>();
  held->name = tensor.name;
  held->dtype = tensor.dtype;
  held->type = std::make_unique<plan::TensorTypeT>();
  held->type->element = static_cast<plan::ElementType>(tensor.element);
  held->type->shape = ArrayRef(tensor.shape, tensor.rank);
  held->type->strides = ArrayRef(tensor.strides, tensor.rank);
  held->is_state = tensor.is_state != 0;
  held->offset = tensor.offset;
  return held;
}

static Error link(ArrayRef<cg_entry> entries, ArrayRef<cg_named_tensor> tensors, StringRef path) {
  plan::PlanT root;
  std::vector<SavedPlan> files;
  std::vector<plan::Bytes> data;
  for (const cg_entry &entry : entries) {
    Expected<SavedPlan> file = SavedPlan::read(entry.path);
    if (!file)
      return file.takeError();
    auto [packed, deviceConstants, hostConstants] = file->contents.entries.front();
    plan::PlanT &table =
        files.empty() ? root : *root.other_entries.emplace_back(std::make_unique<plan::PlanT>());
    packed->UnPackTo(&table);
    table.name = entry.name;
    table.signature = entry.signature;
    data.insert(data.end(), {deviceConstants, hostConstants});
    files.push_back(std::move(*file));
  }
  for (bool isState : {false, true}) {
    uint64_t &end = isState ? root.state_size : root.weights_size;
    for (const cg_named_tensor &tensor : tensors)
      if ((tensor.is_state != 0) == isState && tensor.offset == end) {
        data.emplace_back(reinterpret_cast<const std::byte *>(tensor.data), tensor.size);
        end += alignTo(tensor.size, plan::fileAlignment);
      }
  }
  for (const auto &table : root.other_entries) {
    table->weights_size = root.weights_size;
    table->state_size = root.state_size;
  }
  for (const cg_named_tensor &tensor : tensors)
    root.held.push_back(describe(tensor));
  return writeFile(path, [&](raw_ostream &os) {
    writeLinkedFile(root, data, os);
    return Error::success();
  });
}

int cg_link(const cg_entry *entries, size_t entry_count, const cg_named_tensor *tensors,
            size_t tensor_count, const char *output_path, cg_text_callback on_diagnostics) {
  Error error = link({entries, entry_count}, {tensors, tensor_count}, output_path);
  if (!error)
    return 0;
  std::string text = "error: " + toString(std::move(error));
  on_diagnostics(text.data(), text.size(), nullptr);
  return 1;
}
