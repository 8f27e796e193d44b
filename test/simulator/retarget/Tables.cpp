//===- Tables.cpp - What a module tells the simulator ---------------------===//

#include "retarget/Retarget.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace fp8::sim {

static constexpr unsigned sharedAddressSpace = 3;

Tables::Tables(Module &module) : module(module) {
  hooks = array({number(0), number(0)});
}

Constant *Tables::number(uint64_t value) const {
  return ConstantInt::get(Type::getInt64Ty(module.getContext()), value);
}

Constant *Tables::string(StringRef text) const {
  return array({ConstantDataArray::getString(module.getContext(), text)});
}

Constant *Tables::record(ArrayRef<Constant *> fields) const {
  return ConstantStruct::getAnon(module.getContext(), fields);
}

GlobalVariable *Tables::array(ArrayRef<Constant *> records) const {
  Constant *contents = record(records);
  return new GlobalVariable(module, contents->getType(), /*isConstant=*/false,
                            GlobalValue::PrivateLinkage, contents);
}

Constant *Tables::import(StringRef name) {
  Constant *&entry = imports[name];
  if (!entry)
    entry = array({string(name), number(0)});
  return entry;
}

Value *Tables::callHook(IRBuilder<> &builder, size_t offset, Type *result,
                        ArrayRef<Value *> arguments) const {
  SmallVector<Type *> types;
  for (Value *argument : arguments)
    types.push_back(argument->getType());
  Value *hook = builder.CreateLoad(builder.getPtrTy(),
                                   builder.CreatePtrAdd(hooks, number(offset)));
  return builder.CreateCall(FunctionType::get(result, types, false), hook,
                            arguments);
}

void Tables::finish() const {
  std::vector<Constant *> importList;
  for (const auto &entry : imports)
    importList.push_back(entry.second);
  GlobalVariable *info =
      array({hooks, number(kernels.size()), array(kernels),
             number(sharedVariables.size()), array(sharedVariables),
             number(importList.size()), array(importList)});
  info->setName(moduleSymbol);
  info->setLinkage(GlobalValue::ExternalLinkage);
}

static SmallVector<GlobalVariable *> sharedVariablesOf(Module &module) {
  SmallVector<GlobalVariable *> variables;
  for (GlobalVariable &variable : module.globals())
    if (variable.getAddressSpace() == sharedAddressSpace)
      variables.push_back(&variable);
  return variables;
}

static uint64_t bytesOf(const GlobalVariable &variable) {
  return variable.getDataLayout().getTypeAllocSize(variable.getValueType());
}

static bool isUsedIn(const Value &value, const Function &function) {
  return any_of(value.users(), [&](const User *user) {
    const auto *instruction = dyn_cast<Instruction>(user);
    return instruction ? instruction->getFunction() == &function
                       : isUsedIn(*user, function);
  });
}

/// The product of an attribute such as "nvvm.maxntid"="256,1,1".
static std::optional<uint64_t> threadsIn(const Function &kernel,
                                         StringRef name) {
  if (!kernel.hasFnAttribute(name))
    return std::nullopt;
  uint64_t threads = 1;
  for (StringRef text :
       split(kernel.getFnAttribute(name).getValueAsString(), ','))
    threads *= std::stoul(text.str());
  return threads;
}

static Function *createEntry(Function &kernel) {
  IRBuilder<> builder(kernel.getContext());
  Function *entry = Function::Create(
      FunctionType::get(builder.getVoidTy(), {builder.getPtrTy()}, false),
      GlobalValue::InternalLinkage, kernel.getName() + ".entry",
      kernel.getParent());
  builder.SetInsertPoint(BasicBlock::Create(kernel.getContext(), "", entry));
  SmallVector<Value *> arguments;
  for (Argument &parameter : kernel.args())
    arguments.push_back(builder.CreateLoad(
        parameter.getType(),
        builder.CreateConstGEP1_64(builder.getInt64Ty(), entry->getArg(0),
                                   parameter.getArgNo())));
  builder.CreateCall(&kernel, arguments);
  builder.CreateRetVoid();
  return entry;
}

static Constant *describeParameter(const Argument &parameter,
                                   const Tables &tables) {
  Type *type = parameter.getType();
  uint64_t size = tables.module.getDataLayout().getTypeStoreSize(type);
  if (size > sizeof(uint64_t) || parameter.hasByValAttr())
    fail("a parameter of " + parameter.getParent()->getName() +
         " is neither a pointer nor a scalar");
  bool pointer = type->isPointerTy();
  return tables.record(
      {tables.number(size), tables.number(pointer),
       tables.number(pointer ? parameter.getDereferenceableBytes() : 0),
       tables.number(pointer && parameter.onlyReadsMemory()),
       tables.number(parameter.hasNoAliasAttr())});
}

void describeKernels(Tables &tables) {
  SmallVector<GlobalVariable *> variables = sharedVariablesOf(tables.module);
  for (Function &kernel : tables.module) {
    if (kernel.getCallingConv() != CallingConv::PTX_Kernel)
      continue;
    kernel.setCallingConv(CallingConv::C);
    uint64_t sharedBytes = 0;
    for (const GlobalVariable *variable : variables)
      sharedBytes += isUsedIn(*variable, kernel) ? bytesOf(*variable) : 0;
    if (sharedBytes > maxSharedBytes)
      fail(kernel.getName() + " uses " + Twine(sharedBytes) +
           " bytes of static shared memory, over the limit of 48 KiB");

    SmallVector<Constant *> parameters;
    for (const Argument &parameter : kernel.args())
      parameters.push_back(describeParameter(parameter, tables));
    std::optional<uint64_t> exact = threadsIn(kernel, "nvvm.reqntid");
    uint64_t most = threadsIn(kernel, "nvvm.maxntid").value_or(1024);
    tables.kernels.push_back(tables.record(
        {tables.string(kernel.getName()), createEntry(kernel),
         tables.number(exact.value_or(1)), tables.number(exact.value_or(most)),
         tables.number(sharedBytes), tables.number(parameters.size()),
         tables.array(parameters)}));
  }
}

void replaceSharedVariables(Tables &tables) {
  for (GlobalVariable *variable : sharedVariablesOf(tables.module)) {
    uint64_t alignment =
        variable->getAlign()
            .value_or(tables.module.getDataLayout().getPrefTypeAlign(
                variable->getValueType()))
            .value();
    uint64_t pointer = regionOrigin(tables.sharedVariables.size()) + alignment;
    tables.sharedVariables.push_back(tables.record(
        {tables.string(variable->getName()), tables.number(bytesOf(*variable)),
         tables.number(alignment)}));
    variable->replaceAllUsesWith(
        ConstantExpr::getIntToPtr(tables.number(pointer), variable->getType()));
    variable->eraseFromParent();
  }
}

} // namespace fp8::sim
