<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3" allowed_cpuset="0x2" allowed_nodeset="0x2">
    <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="L3Cache" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" cache_size="33554432" depth="3" cache_type="0">
        <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[00-08]">
        <object type="Bridge" bridge_type="1-1" pci_busid="0000:00:01.0" bridge_pci="0000:[01-07]">
          <object type="Bridge" bridge_type="1-1" pci_busid="0000:01:00.0" bridge_pci="0000:[02-07]">
            <object type="Bridge" bridge_type="1-1" pci_busid="0000:02:00.0" bridge_pci="0000:[03-06]">
              <object type="Bridge" bridge_type="1-1" pci_busid="0000:03:00.0" bridge_pci="0000:[04-06]">
                <object type="Bridge" bridge_type="1-1" pci_busid="0000:04:00.0" bridge_pci="0000:[05-05]">
                  <object type="PCIDev" pci_busid="0000:05:00.0" pci_type="0302 [0000:0000] [0000:0000] 00"/>
                </object>
                <object type="Bridge" bridge_type="1-1" pci_busid="0000:04:01.0" bridge_pci="0000:[06-06]">
                  <object type="PCIDev" pci_busid="0000:06:00.0" pci_type="0207 [0000:0000] [0000:0000] 00"/>
                </object>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" pci_busid="0000:02:01.0" bridge_pci="0000:[07-07]">
              <object type="PCIDev" pci_busid="0000:07:00.0" pci_type="0207 [0000:0000] [0000:0000] 00"/>
            </object>
          </object>
        </object>
        <object type="Bridge" bridge_type="1-1" pci_busid="0000:00:02.0" bridge_pci="0000:[08-08]">
          <object type="PCIDev" pci_busid="0000:08:00.1" pci_type="0200 [0000:0000] [0000:0000] 00"/>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2">
      <object type="NUMANode" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="L3Cache" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2" cache_size="33554432" depth="3" cache_type="0">
        <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0001:[80-81]">
        <object type="Bridge" bridge_type="1-1" pci_busid="0001:80:01.0" bridge_pci="0001:[81-81]">
          <object type="PCIDev" pci_busid="0001:81:00.0" pci_type="0207 [0000:0000] [0000:0000] 00"/>
        </object>
      </object>
    </object>
  </object>
</topology>
