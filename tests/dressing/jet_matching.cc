// Prints the cross-section in pb, and its statistical error, that survives Pythia's MLM or FxFx jet matching.
// Pythia's Python module lacks the matching hook. Arguments: a Les Houches file, then Pythia settings.

#include "Pythia8/Pythia.h"
#include "Pythia8Plugins/JetMatching.h"

int main(int argc, char** argv) {
  Pythia8::Pythia pythia("", false);
  // The veto comes before beam remnants and hadronisation, so those cannot change it.
  for (auto setting : {"Beams:frameType = 4", "Beams:setProductionScalesFromLHEF = on", "Print:quiet = on",
                       "PartonLevel:MPI = off", "PartonLevel:Remnants = off", "HadronLevel:all = off",
                       "Check:event = off", "JetMatching:merge = on", "JetMatching:scheme = 1",
                       "JetMatching:setMad = off", "JetMatching:coneRadius = 1", "JetMatching:etaJetMax = 1000"})
    pythia.readString(setting);
  pythia.readString(std::string("Beams:LHEF = ") + argv[1]);
  for (int index = 2; index < argc; ++index)
    if (!pythia.readString(argv[index])) return 1;
  pythia.setUserHooksPtr(std::make_shared<Pythia8::JetMatchingMadgraph>());
  if (!pythia.init()) return 1;

  double sum = 0, squares = 0;
  while (!pythia.info.atEndOfFile()) {
    if (!pythia.next()) continue;
    sum += pythia.info.weight();
    squares += std::pow(pythia.info.weight(), 2);
  }
  double cross_section = 1e9 * pythia.info.sigmaGen();
  double relative_variance = squares / (sum * sum) - 1.0 / pythia.info.nTried();
  std::printf("matched %.6g %.6g\n", cross_section, cross_section * std::sqrt(std::max(relative_variance, 0.0)));
}
