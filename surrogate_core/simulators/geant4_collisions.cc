// Single collisions of a hadron along +z with a nucleus at rest, from the physics list FTFP_BERT_ATL.
//
// Arguments: the output file descriptor, the projectile's PDG code, and the target's element symbol and mass number.
// Each message on the output is a byte count followed by that many bytes. A count of -1 means that a job failed.
//   1. The mass numbers of the element's natural isotopes, as int32. The program exits if the target's is not one.
//   2. CrossSection records on a logarithmic energy grid, which is bisected at each discontinuity.
//   3. Particle records for each job. A job is a line on standard input: seed, kinetic energy in GeV, event count,
//      and "inelastic", "two-body" or "elastic". The message is empty if the process does not interact at that energy.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

#include "FTFP_BERT_ATL.hh"
#include "G4HadronicParameters.hh"
#include "G4HadronicProcess.hh"
#include "G4IonTable.hh"
#include "G4LogicalVolume.hh"
#include "G4Material.hh"
#include "G4NistManager.hh"
#include "G4Orb.hh"
#include "G4PVPlacement.hh"
#include "G4ParticleTable.hh"
#include "G4PhysListUtil.hh"
#include "G4Proton.hh"
#include "G4RunManager.hh"
#include "G4Step.hh"
#include "G4SystemOfUnits.hh"
#include "G4VUserDetectorConstruction.hh"
#include "Randomize.hh"

namespace {

constexpr long kMaxRejections = 10000, kMaxTwoBodyRejections = 1000000;
constexpr int kMaxAtomicNumber = 92;
constexpr double kMinEnergyGeV = 0.03, kMaxEnergyGeV = 10000;
constexpr int kGridIntervals = 12000;
constexpr double kMaxRelativeStep = 0.005, kMinRelativeInterval = 1e-7;

struct Particle {
  std::int32_t pdg_id, status;
  float px, py, pz, mass;
};

struct CrossSection {
  double kinetic_gev, elastic_mb, inelastic_mb;
};

struct Job {
  std::int64_t seed;
  double kinetic_gev;
  long event_count;
  std::string mode;
};

Particle CreateRecord(const G4ParticleDefinition& kind, const G4ThreeVector& momentum, int status) {
  const G4ThreeVector p = momentum / GeV;
  return {kind.GetPDGEncoding(), status, float(p.x()), float(p.y()), float(p.z()), float(kind.GetPDGMass() / GeV)};
}

std::vector<std::int32_t> ListNaturalIsotopes(int z) {
  std::vector<std::int32_t> mass_numbers;
  if (z < 1 || z > kMaxAtomicNumber) return mass_numbers;
  const G4NistManager& nist = *G4NistManager::Instance();
  const int first = nist.GetNistFirstIsotopeN(z);
  for (int a = first; a < first + nist.GetNumberOfNistIsotopes(z); ++a) {
    if (nist.GetIsotopeAbundance(z, a) > 0) mass_numbers.push_back(a);
  }
  return mass_numbers;
}

// A material of one isotope. Its density does not affect single collisions.
class Target : public G4VUserDetectorConstruction {
 public:
  Target(int z, int a) : z_(z), a_(a) {}

  G4VPhysicalVolume* Construct() override {
    auto* element = new G4Element("target", "X", 1);
    element->AddIsotope(new G4Isotope("target", z_, a_), 100 * perCent);
    auto* material = new G4Material("target", 71 * mg / cm3, 1);
    material->AddElement(element, 1);
    volume_ = new G4LogicalVolume(new G4Orb("target", 1 * m), material, "target");
    return new G4PVPlacement(G4Transform3D(), volume_, "target", nullptr, false, 0);
  }

  const G4ParticleDefinition& GetNucleus() const {
    return a_ == 1 ? *G4Proton::Definition() : *G4IonTable::GetIonTable()->GetIon(z_, a_, 0.0);
  }

  const G4Material& GetMaterial() const { return *volume_->GetMaterial(); }

  void SetMaterial(G4StepPoint& point) const {
    point.SetMaterial(volume_->GetMaterial());
    point.SetMaterialCutsCouple(volume_->GetMaterialCutsCouple());
  }

 private:
  int z_, a_;
  G4LogicalVolume* volume_ = nullptr;
};

std::vector<CrossSection> TabulateCrossSections(const G4ParticleDefinition& projectile, const G4Material& material) {
  const auto compute = [&](G4HadronicProcess* process, double kinetic_gev) {
    const double macroscopic = process->ComputeCrossSection(&projectile, &material, kinetic_gev * GeV);
    return macroscopic / material.GetTotNbOfAtomsPerVolume() / millibarn;
  };
  const auto evaluate = [&](double energy) {
    return CrossSection{energy, compute(G4PhysListUtil::FindElasticProcess(&projectile), energy),
                        compute(G4PhysListUtil::FindInelasticProcess(&projectile), energy)};
  };
  const auto is_step = [](double a, double b) { return std::abs(a - b) > kMaxRelativeStep * std::max({a, b, 0.1}); };

  std::vector<CrossSection> table = {evaluate(kMinEnergyGeV)};
  for (int index = 1; index <= kGridIntervals; ++index) {
    const double energy = kMinEnergyGeV * std::pow(kMaxEnergyGeV / kMinEnergyGeV, double(index) / kGridIntervals);
    for (std::vector<CrossSection> stack = {evaluate(energy)}; !stack.empty();) {
      const CrossSection low = table.back(), high = stack.back();
      if (high.kinetic_gev / low.kinetic_gev > 1 + kMinRelativeInterval &&
          (is_step(low.elastic_mb, high.elastic_mb) || is_step(low.inelastic_mb, high.inelastic_mb))) {
        stack.push_back(evaluate((low.kinetic_gev + high.kinetic_gev) / 2));
      } else {
        table.push_back(high);
        stack.pop_back();
      }
    }
  }
  return table;
}

// The outgoing particles of one call of the process, or none if it did not interact.
std::vector<Particle> Collide(G4HadronicProcess& process, G4Track& track, G4Step& step, const Target& target) {
  G4ForceCondition unused;
  process.StartTracking(&track);
  process.PostStepGetPhysicalInteractionLength(track, 0, &unused);  // updates its cached cross-section
  auto& change = static_cast<G4ParticleChange&>(*process.PostStepDoIt(track, step));
  std::vector<Particle> outgoing;
  for (int index = 0; index < change.GetNumberOfSecondaries(); ++index) {
    const G4Track* secondary = change.GetSecondary(index);
    outgoing.push_back(CreateRecord(*secondary->GetDefinition(), secondary->GetMomentum(), 1));
    delete secondary;
  }
  if (process.GetProcessSubType() == fHadronElastic) {
    // Geant4 deposits a recoil below its production cut instead of emitting it, so take it from the momentum balance.
    const G4ParticleDefinition& kind = *track.GetDefinition();
    const G4ThreeVector scattered =
        change.CalcMomentum(change.GetEnergy(), *change.GetMomentumDirection(), kind.GetPDGMass());
    outgoing = {CreateRecord(kind, scattered, 1),
                CreateRecord(target.GetNucleus(), track.GetMomentum() - scattered, 1)};
    if (scattered.perp2() == 0) outgoing.clear();
  } else if (change.GetTrackStatus() == fAlive) {
    outgoing.clear();
  }
  change.Clear();
  return outgoing;
}

bool RunJob(const Job& job, const G4ParticleDefinition& projectile, const Target& target,
            std::vector<Particle>& records) {
  const long seeds[] = {long(job.seed & 0x7fffffff), long(job.seed >> 32), 0};
  G4Random::getTheEngine()->setSeeds(seeds, 2);
  G4Track track(new G4DynamicParticle(&projectile, {0, 0, 1}, job.kinetic_gev * GeV), 0, {});
  G4Step step;
  target.SetMaterial(*step.GetPreStepPoint());
  step.SetTrack(&track);
  track.SetStep(&step);
  G4HadronicProcess& process = job.mode == "elastic" ? *G4PhysListUtil::FindElasticProcess(&projectile)
                                                     : *G4PhysListUtil::FindInelasticProcess(&projectile);
  const bool two_body_only = job.mode == "two-body";

  for (long event_count = 0, rejection_count = 0; event_count < job.event_count;) {
    const std::vector<Particle> outgoing = Collide(process, track, step, target);
    if (outgoing.size() < 2 || (two_body_only && outgoing.size() > 2)) {
      if (++rejection_count > (two_body_only ? kMaxTwoBodyRejections : kMaxRejections)) return false;
      continue;
    }
    records.push_back(CreateRecord(projectile, track.GetMomentum(), -1));
    records.push_back(CreateRecord(target.GetNucleus(), {}, -1));
    records.insert(records.end(), outgoing.begin(), outgoing.end());
    ++event_count;
    rejection_count = 0;
  }
  return true;
}

void SendMessage(FILE* output, const void* data, std::int64_t byte_count) {
  std::fwrite(&byte_count, sizeof byte_count, 1, output);
  if (byte_count > 0) std::fwrite(data, 1, byte_count, output);
  std::fflush(output);
}

template <typename Record>
void SendRecords(FILE* output, const std::vector<Record>& records) {
  SendMessage(output, records.data(), records.size() * sizeof(Record));
}

}  // namespace

int main(int, char** arguments) {
  FILE* output = fdopen(std::stoi(arguments[1]), "wb");
  const int z = G4NistManager::Instance()->GetZ(arguments[3]), a = std::stoi(arguments[4]);
  const std::vector<std::int32_t> isotopes = ListNaturalIsotopes(z);
  SendRecords(output, isotopes);
  if (std::find(isotopes.begin(), isotopes.end(), a) == isotopes.end()) _exit(1);

  G4HadronicParameters::Instance()->SetVerboseLevel(0);
  auto* manager = new G4RunManager;
  auto* target = new Target(z, a);
  manager->SetUserInitialization(target);
  manager->SetUserInitialization(new FTFP_BERT_ATL(0));
  manager->Initialize();
  manager->BeamOn(0);  // builds the cross-section tables
  const auto& projectile = *G4ParticleTable::GetParticleTable()->FindParticle(std::stoi(arguments[2]));
  SendRecords(output, TabulateCrossSections(projectile, target->GetMaterial()));

  // The models keep caches. Each job runs in a fork, so that its events depend on its seed alone.
  for (Job job; std::cin >> job.seed >> job.kinetic_gev >> job.event_count >> job.mode;) {
    const pid_t child = fork();
    if (child == 0) {
      std::vector<Particle> records;
      if (!RunJob(job, projectile, *target, records)) records.clear();
      SendRecords(output, records);
      _exit(0);
    }
    int status = 1;
    if (child > 0) waitpid(child, &status, 0);
    if (status != 0) SendMessage(output, nullptr, -1);
  }
  _exit(0);
}
