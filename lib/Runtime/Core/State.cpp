#include "State.h"

namespace cg::runtime {

Model::Model(std::shared_ptr<const PlanFile> loaded, std::shared_ptr<Context> shared)
    : file(std::move(loaded)), context(std::move(shared)), weights(asReadOnlyBase(file->weights)) {
  if (!context->device->isHost)
    makeWeightsWritable();
}

std::shared_ptr<Program> Model::getProgram(const Plan &entry) {
  {
    std::scoped_lock lock(mutex);
    if (auto found = programs.find(&entry); found != programs.end())
      return found->second;
  }
  // This calls the caller's allocator, which must not happen under the lock.
  auto program = std::make_shared<Program>(std::shared_ptr<const Plan>(file, &entry), context);
  std::scoped_lock lock(mutex);
  return programs.try_emplace(&entry, program).first->second;
}

void Model::makeWeightsWritable() {
  std::scoped_lock lock(mutex);
  if (copy)
    return;
  copy = allocateCopy(*context->device, file->weights);
  weights = copy.get();
}

State::State(std::shared_ptr<Model> shared)
    : model(std::move(shared)), device(*model->context->device),
      memory(allocateCopy(device, model->file->state)) {}

State::~State() {
  // A sibling may keep the programs, whose end would otherwise wait for the calls that use this.
  if (memory)
    runOrWarn([&] { device.synchronizeAll(); });
}

void State::reset(cg_stream stream) {
  if (memory)
    device.upload(memory.get(), model->file->state.data(), model->file->state.size(), stream);
}

const cg_held_tensor &State::find(std::string_view name, const cg_tensor &given) const {
  const cg_held_tensor &tensor = model->file->getHeld(name);
  checkType("'" + std::string(name) + "'", tensor.type, given.type);
  if (tensor.size > 0 && !given.data)
    throw Error(CG_INVALID_ARGUMENT, "tensor '", name, "' has no data");
  return tensor;
}

std::byte *State::locate(const cg_held_tensor &tensor) const {
  const auto *first = static_cast<const std::byte *>(tensor.first_value);
  return tensor.is_state ? memory.get() + (first - model->file->state.data())
                         : model->getWeights() + (first - model->file->weights.data());
}

void State::read(std::string_view name, const cg_tensor &target, cg_stream stream) {
  if (const cg_held_tensor &tensor = find(name, target); tensor.size > 0)
    device.readBack(target.data, locate(tensor), tensor.size, stream);
}

void State::write(std::string_view name, const cg_tensor &source, cg_stream stream) {
  const cg_held_tensor &tensor = find(name, source);
  if (!tensor.is_state)
    model->makeWeightsWritable();
  if (tensor.size > 0)
    device.upload(locate(tensor), source.data, tensor.size, stream);
}

} // namespace cg::runtime
